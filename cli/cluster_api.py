"""The Python equivalent of `trainbed cluster`."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from trainbed.core.errors import InputError
from trainbed.schedulers.cluster.comparing import POLICIES, ClusterResult, compare_policies, make_pool, make_world
from trainbed.schedulers.cluster.hardware import USUAL_GPUS_PER_NODE, Pool
from trainbed.schedulers.cluster.loading import load_policy, split_policies
from trainbed.schedulers.cluster.policy import Policy
from trainbed.schedulers.cluster.state import Placer, packed
from trainbed.schedulers.cluster.world import USUAL_RESTART_S, USUAL_SLOWDOWN
from trainbed.schedulers.traces.loading import load_trace


def cluster(
    trace: str | Path,
    gpus: int,
    policy: str | Iterable[str] | Mapping[str, str | Policy] = "castor",
    *,
    profiles: str | Path | None = None,
    gpu_type: str | None = None,
    gpus_per_node: int = USUAL_GPUS_PER_NODE,
    slowdown: float = USUAL_SLOWDOWN,
    measured_pairs: bool = True,
    restart_s: float = USUAL_RESTART_S,
    placement: str = "packed",
    network: str | Path | None = None,
) -> ClusterResult:
    """Simulate a trace on one cluster. `policy` takes names, or a mapping from labels to names and new instances.

    Bad input, and a policy's wrong decision, raise InputError.
    """
    policies = _policies(policy)
    world = make_world(slowdown, restart_s, measured_pairs)
    loaded = load_trace(Path(trace), Path(profiles) if profiles else None)
    pool = make_pool(loaded, gpus, gpu_type, gpus_per_node)
    placer = _placer(placement, pool, Path(network) if network else None)
    return compare_policies(loaded, pool, world, policies, lambda: placer)


def _placer(placement: str, pool: Pool, network: Path | None) -> Placer:
    if placement == "packed":
        return packed
    if placement != "predict":
        raise InputError(f"--placement {placement}: choose packed or predict.")
    from trainbed.studies.schedules.network import pool_network
    from trainbed.studies.schedules.placement import PredictingPlacer

    return PredictingPlacer(pool_network(pool, network))


def _policies(given: object) -> dict[str, Policy]:
    if isinstance(given, Iterable) and not isinstance(given, Mapping):
        names = list(given.split(",") if isinstance(given, str) else given)
        if all(isinstance(name, str) for name in names):
            given = {name: name for name in split_policies(names, POLICIES)}
    if not isinstance(given, Mapping) or not given or not all(isinstance(p, str | Policy) for p in given.values()):
        raise InputError(f"policy is {given!r}. Give names, or a mapping such as {{'mine': Mine(), 'sjf': 'sjf'}}.")
    return {label: load_policy(p, POLICIES) if isinstance(p, str) else p for label, p in given.items()}
