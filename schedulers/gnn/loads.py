"""What a placement asks of each link, and the cheap figures that follow: they spare the simulator most moves."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from trainbed.schedulers.gnn.layout import Layout, Transfer
from trainbed.schedulers.gnn.problem import Placement


class Weighting(NamedTuple):
    """How an estimate weighs the limits. Each weighting leads to other good placements."""

    power: int  # of the norm. The higher, the more only the worst limit counts
    crowding: float  # how many times longer gradients and parameters take beside other flows than alone


class Loads(NamedTuple):
    layout: Layout
    placement: Placement
    busy: list[float]  # by port, seconds an iteration
    syncing: list[float]  # of those, with gradients. The estimate takes parameters to need as long

    @classmethod
    def of(cls, layout: Layout, placement: Placement) -> Self:
        loads = cls(layout, placement, [0.0] * len(layout.rates), [0.0] * len(layout.rates))
        loads._add(layout.transfers, placement, 1)
        return loads

    def _transfers_of(self, ranks: Iterable[int]) -> list[Transfer]:
        layout = self.layout
        indices = {index for rank in ranks for index in layout.incoming[rank] + layout.outgoing[rank]}
        return [layout.transfers[index] for index in indices]

    def after(self, move: Mapping[int, int]) -> "Loads":
        """The move gives some ranks new machines."""
        placement = list(self.placement)
        for rank, machine in move.items():
            placement[rank] = machine
        loads = Loads(self.layout, tuple(placement), self.busy.copy(), self.syncing.copy())
        transfers = self._transfers_of(move)
        loads._add(transfers, self.placement, -1)
        loads._add(transfers, loads.placement, 1)
        return loads

    def _add(self, transfers: Iterable[Transfer], at: Placement, sign: int) -> None:
        busy, syncing, seconds_a_bit = self.busy, self.syncing, self.layout.seconds_a_bit
        for source, target, bits, label in transfers:
            for port, seconds in seconds_a_bit[at[source]][at[target]]:
                busy[port] += sign * bits * seconds
                if label == "gradients":
                    syncing[port] += sign * bits * seconds

    def bound(self) -> float:
        """No schedule is faster in the long run than the busiest link, the slowest task, or any pair's round trip."""
        layout, at = self.layout, self.placement
        computing = [times[machine] for times, machine in zip(layout.durations, at, strict=True)]
        limits = self.busy + computing
        for source, target, bits, label in layout.transfers:
            a, b = at[source], at[target]
            moving = bits * layout.seconds_a_bit_alone[a][b]
            if label == "gradients":
                moving += computing[source] + computing[target] + bits * layout.seconds_a_bit_alone[b][a]
            limits.append(moving + layout.delays[a][b] + layout.delays[b][a])
        return max(limits)

    def estimate(self, weighting: Weighting) -> float:
        """A smooth maximum of the limits. Unlike the bound, it also falls when the second worst does."""
        layout, at = self.layout, self.placement
        power, crowding = weighting
        durations = layout.durations
        server_machines = {at[server] for server in layout.servers}
        updating = max([durations[server][at[server]] for server in layout.servers])
        cycles, training = [], 0.0
        for worker in layout.workers:
            here = at[worker]
            travel = crowding * self.syncing[2 * here] + max(map(layout.delays[here].__getitem__, server_machines))
            cycles.append((durations[worker][here] + 2 * travel + updating) ** power)
            training += durations[worker][here]
        crowded_cycle = training / len(cycles) + 2 * crowding * max(self.syncing) + updating
        sampling = [durations[sampler][at[sampler]] ** power for sampler in layout.samplers]
        terms = sum([seconds**power for seconds in self.busy]) + crowded_cycle**power
        terms += sum(max(stage) + sum(stage) / len(stage) for stage in (cycles, sampling)) / 2
        return float(abs(terms) ** (1 / power))
