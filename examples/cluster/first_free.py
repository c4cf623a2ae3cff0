"""A broker of your own: trainbed broker TRACE --policy first_free.py:FirstFree,cadds"""

from trainbed import ClusterState, Policy


class FirstFree(Policy):
    """Starts each job as it asks, in the pool with room whose GPUs cost least for the next hour."""

    def schedule(self, state: ClusterState) -> None:
        by_price = sorted(state.pools, key=lambda pool: state.world.price(pool, state.now, state.now + 3600))
        for job in state.waiting:
            able = [pool for pool in by_price if job.gpus <= pool.gpus and state.world.rate(job, pool, job.gpus)]
            free = [pool for pool in able if job.gpus <= state.free_count(pool)]
            if free:
                state.start(job, pool=free[0])
            elif not able:
                state.refuse(job, "fits no cluster")
