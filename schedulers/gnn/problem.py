"""What the planners of a GNN job are given, and what they answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from trainbed.workloads.gnn.tasks import GnnTraffic, Role


class Resources(NamedTuple):
    cpus: int = 0
    gpus: int = 0
    memory: int = 0  # bytes


@dataclass(frozen=True)
class Machine:
    name: str
    rate: float  # of its NIC: bits of payload a second, each way
    free: Resources


class Way(NamedTuple):
    """From one machine to another."""

    delay: float  # seconds, one way
    shares: tuple[tuple[int, float], ...] = ()  # indices of `inner_links`, each with its share of the equal paths


@dataclass(frozen=True)
class Problem:
    traffic: GnnTraffic
    machines: tuple[Machine, ...]  # store n is fixed to machine n
    needs: Mapping[Role, Resources]  # of each task. A store needs memory for its partition besides
    durations: tuple[tuple[float, ...], ...]  # seconds of compute an iteration: by rank, then by machine
    inner_links: tuple[float, ...] = ()  # bits of payload a second, of each direction of the links between switches
    ways: Mapping[tuple[int, int], Way] = field(default_factory=dict)  # one that is left out is free and instant


Placement = tuple[int, ...]  # by rank, the index of its machine
