"""A policy of your own: trainbed cluster TRACE --policy smallest_first.py:SmallestFirst,sjf"""

from trainbed import ClusterState, Policy


class SmallestFirst(Policy):
    """Starts the jobs that need the least GPU-time first."""

    def schedule(self, state: ClusterState) -> None:
        for job in sorted(state.waiting, key=lambda job: job.gpus * state.seconds_left(job)):
            if job.gpus <= state.free_count():
                state.start(job)
