"""Estimates of the time that each task computes in an iteration. All the rates here are assumed."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from trainbed.workloads.gnn.tasks import Batch, GnnTraffic, Role, Sage

_COPY_RATE = 5e9  # bytes a second, of a core that gathers rows
_DRAW_RATE = 20e6  # sampled edges a second
_PCIE_RATE = 12e9
_LAUNCHES = 500e-6  # seconds a layer, forward and backward
_ADAM_PASSES = 6  # over a server's shard, besides one for each worker's gradient


def cpu_seconds(traffic: GnnTraffic, rank: int) -> float:
    """Of a store, a sampler or a server."""
    tasks = traffic.tasks
    role, number = tasks.roles[rank], tasks.number(rank)
    if role is Role.STORE:
        return sum(fmean(batch.from_stores[number] for batch in batches) for batches in traffic.batches) / _COPY_RATE
    if role is Role.SAMPLER:
        return fmean(sum(b.edges) / _DRAW_RATE + b.to_worker / _COPY_RATE for b in traffic.batches[number])
    return 4 * len(traffic.shard(number)) * (tasks.workers + _ADAM_PASSES) / _COPY_RATE


def gpu_seconds(traffic: GnnTraffic, sage: Sage, worker: int, flops: float, memory_rate: float) -> float:
    """Of the worker of that rank, on a GPU that sustains so many FLOPs and bytes a second."""
    widths, tasks = sage.widths(traffic.features, traffic.classes), traffic.tasks
    parts = (traffic.batches[tasks.number(sampler)] for sampler in tasks.samplers_of(worker))
    work = sum(fmean(_batch_seconds(batch, widths, flops, memory_rate) for batch in part) for part in parts)
    return work + _LAUNCHES * len(sage.fanouts)


def _batch_seconds(batch: Batch, widths: Sequence[int], flops: float, memory_rate: float) -> float:
    seconds = batch.to_worker / _PCIE_RATE
    for layer, (before, after) in enumerate(pairwise(widths)):
        hop = len(batch.edges) - 1 - layer  # the first layer has the outermost edges
        passes = 3 if layer else 2  # features need no gradient
        seconds += passes * 2 * batch.nodes[hop] * 2 * before * after / flops
        seconds += (passes - 1) * batch.edges[hop] * 4 * before / memory_rate
    return seconds
