"""From a `gnn` entry to its job: measures the graph, has the tasks placed, and compiles their programs."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

from trainbed.core.errors import InputError, SettingError, blamed_on
from trainbed.core.findings import Finding, warning
from trainbed.core.units import SECOND
from trainbed.experiment.jobs.context import Context
from trainbed.experiment.jobs.gnn.account import account
from trainbed.experiment.jobs.gnn.graphs import Recent, measure_graph
from trainbed.experiment.jobs.gnn.keys import GnnKeys
from trainbed.experiment.jobs.gnn.machines import Machines
from trainbed.experiment.sections.models import GpuSection
from trainbed.schedulers.gnn.placing import check_placement, place, used
from trainbed.schedulers.gnn.problem import Placement, Problem, Resources
from trainbed.workloads.gnn.costs import cpu_seconds, gpu_seconds
from trainbed.workloads.gnn.job import PlacedGnn, TrainingGnn
from trainbed.workloads.gnn.programs import gnn_programs
from trainbed.workloads.gnn.tasks import GnnTraffic, Role
from trainbed.workloads.gnn.training import Training
from trainbed.workloads.models.gpus import GPUS, USUAL_GPU

# Each planner's placement, and its rule for rates.
PLANNERS = {
    "dgtp": ("dgtp", "dgtp"),
    "distdgl": ("distdgl", "tcp"),
    "random": ("random", "dgtp"),
    "coflow": ("dgtp", "coflow"),
    "lrtf": ("dgtp", "lrtf"),
}
_GB = 10**9
USUAL_NEEDS = {
    Role.STORE: Resources(1, 0, _GB),
    Role.SAMPLER: Resources(2, 0, 4 * _GB),
    Role.WORKER: Resources(1, 1, 4 * _GB),
    Role.SERVER: Resources(1, 0, 2 * _GB),
}
_MEASURED_BATCHES = 16  # a longer job that only sends bytes goes through them again
_ASSUMED_EFFICIENCY = 0.5
_USUAL_LEARNING_RATE = 0.01
_placements: Recent[Placement] = Recent(1000)


def compile_gnn(entry: GnnKeys, context: Context) -> PlacedGnn:
    seed = context.seed
    machines = Machines(context)
    count = entry.iterations or _MEASURED_BATCHES
    count = count if entry.train else min(count, _MEASURED_BATCHES)
    with blamed_on("graph"):
        measured = measure_graph(entry.graph, entry.tasks, entry.sage, seed, count, context.progress)
    traffic = measured.traffic
    if entry.servers > traffic.parameters:
        raise SettingError(("servers",), f"the model has only {traffic.parameters} parameters. Use fewer servers.")
    problem = Problem(
        traffic,
        tuple(map(machines.machine, entry.hosts)),
        {role: _needs(entry, role) for role in Role},
        tuple(tuple(_durations(entry, traffic, rank, machines)) for rank in range(entry.size)),
        *machines.between(entry.hosts),
    )
    method, rates = PLANNERS[entry.planner]
    rates = entry.rates or rates
    if entry.task_hosts:
        method = "given"
    placement = _placement(entry, problem, method, context)
    for host, taken in zip(entry.hosts, used(problem, placement), strict=True):
        machines.take(host, taken)
    # At least a nanosecond, so that a job on one host cannot take no time.
    durations = [max(round(times[at] * SECOND), 1) for times, at in zip(problem.durations, placement, strict=True)]
    findings, details = account(entry, measured, problem, placement, method, rates, machines)
    plain = replace(
        entry.compiled(gnn_programs(traffic, durations), seed),
        hosts=tuple(entry.hosts[machine] for machine in placement),
        findings=(*findings, *_own_gpu_findings(entry, machines)),
        details=details,
    )
    if entry.train:
        assert measured.dataset
        training = Training(measured.dataset, entry.sage, seed, entry.learning_rate or _USUAL_LEARNING_RATE)
        return TrainingGnn(**vars(plain), sizes=traffic, rates=rates, training=training)
    return PlacedGnn(**vars(plain), sizes=traffic, rates=rates)


def _own_gpu_findings(entry: GnnKeys, machines: Machines) -> list[Finding]:
    gpus = (machines.section(host).gpu or entry.gpu for host in entry.hosts)
    unknown = sorted({gpu.type for gpu in gpus if not gpu.figures().memory_rate})
    texts = [f"The memory of the GPU '{name}' is assumed to be as fast as an {USUAL_GPU}'s." for name in unknown]
    return [warning("assumed-gpu", text, entry.name) for text in texts]


def _placement(entry: GnnKeys, problem: Problem, method: str, context: Context) -> Placement:
    try:
        given = entry.task_hosts
        if not given:
            key = hashlib.sha256(repr((problem, method, context.seed)).encode()).digest()
            return _placements.get(key, lambda: place(problem, method, context.seed, context.progress))
        hosts = *entry.hosts[: entry.tasks.stores], *given.samplers, *given.workers, *given.servers
        placement = tuple(map(entry.hosts.index, hosts))
        check_placement(problem, placement)
        return placement
    except InputError as error:
        others = " Earlier gnn jobs have taken part of these hosts." if context.free.keys() & entry.hosts else ""
        raise SettingError(("task_hosts",) if entry.task_hosts else (), f"{error}{others}") from None


def _needs(entry: GnnKeys, role: Role) -> Resources:
    given = getattr(entry.needs, role, None)
    return USUAL_NEEDS[role]._replace(**{key: value for key, value in given or () if value is not None})


def _durations(entry: GnnKeys, traffic: GnnTraffic, rank: int, machines: Machines) -> Iterator[float]:
    """On each of the job's hosts. A declared time is stretched as the estimate would be."""
    role = traffic.tasks.roles[rank]
    declared: int | None = getattr(entry.times, role, None)
    if role is not Role.WORKER:
        seconds = cpu_seconds(traffic, rank) if declared is None else declared / SECOND
        return (seconds / (machines.section(host).cpu_speed or 1) for host in entry.hosts)

    def on(gpu: GpuSection) -> float:
        flops = 1e12 * gpu.peak("fp32") * (gpu.efficiency or _ASSUMED_EFFICIENCY)
        memory_rate = (gpu.figures().memory_rate or GPUS[USUAL_GPU].memory_rate) * _ASSUMED_EFFICIENCY
        return gpu_seconds(traffic, entry.sage, rank, flops, memory_rate)

    stretch = 1 if declared is None else declared / SECOND / on(entry.gpu)
    return (stretch * on(machines.section(host).gpu or entry.gpu) for host in entry.hosts)
