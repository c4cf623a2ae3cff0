"""The interface of a scheduling policy, built-in or a user's."""

from abc import ABC, abstractmethod

from trainbed.schedulers.cluster.state import ClusterState


class Policy(ABC):
    """An instance serves one simulation, and may keep what it likes between calls."""

    @abstractmethod
    def schedule(self, state: ClusterState) -> None:
        """Called when jobs arrive or end, and at the times asked for with `state.wake_at`."""
