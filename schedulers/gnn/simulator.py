"""DGTP's online schedule, simulated for one placement by the rules of `workloads/gnn/programs.py`."""

from collections.abc import Callable
from heapq import heappop, heappush
from math import inf

from trainbed.schedulers.gnn.fluid import Fluid
from trainbed.schedulers.gnn.layout import Layout
from trainbed.schedulers.gnn.problem import Placement

_SOCKET_BUFFER = 8 * 8_000_000  # bits: the least that a run gives a socket
_WORK_A_STEP, _WORK_AN_EVENT = 6, 3  # beside the fluid's, whose unit is one visit to a pair of machines


class Simulation:
    """Rates hold for `grain` seconds after each event, so that events close together cost one step. 0 is exact."""

    def __init__(self, layout: Layout, placement: Placement, grain: float = 0.0) -> None:
        self._layout, self._grain = layout, grain
        self._fluid = Fluid(layout)
        self._now = 0.0
        self._agenda: list[tuple[float, int, Callable[[int], None], int]] = []  # a heap: time, order, call, argument
        self._steps = self._events = 0
        self.iteration_ends: list[float] = []  # when the last worker had its new parameters
        self._workers_past: dict[int, int] = {}

        # By rank:
        self._durations = [times[machine] for times, machine in zip(layout.durations, placement, strict=True)]
        self._iteration = [0] * len(placement)
        self._missing = [0] * len(placement)  # inputs that its compute waits for
        self._unfinished = [0] * len(placement)  # transfers that its iteration waits for

        # By transfer:
        self._ends = [(placement[transfer.source], placement[transfer.target]) for transfer in layout.transfers]
        self._is_input = [transfer.label != "parameters" for transfer in layout.transfers]
        self._arrived = [0] * len(layout.transfers)
        self._is_offered = [False] * len(layout.transfers)
        self._wanted_from = [0.0] * len(layout.transfers)  # when the sender hears that the receive is posted

        self._inputs = [sum(self._is_input[index] for index in incoming) for incoming in layout.incoming]
        for rank in range(len(placement)):
            self._begin(rank)

    @property
    def work(self) -> int:
        return self._fluid.work + _WORK_A_STEP * self._steps + _WORK_AN_EVENT * self._events

    def run(self, iterations: int, most_work: float = inf) -> bool:
        """Until every worker has ended so many, in a job that goes on. Call it once. False if the work ran out."""
        agenda, fluid = self._agenda, self._fluid
        while len(self.iteration_ends) < iterations:
            if self.work > most_work:
                return False
            self._steps += 1
            began = self._now
            to_mark = fluid.time_to_next_mark()
            next_call = agenda[0][0] if agenda else inf
            seconds = min(to_mark, next_call - began) + self._grain
            # Worked out apart from `seconds`, so that rounding skips neither a mark nor a call.
            until = min(began + to_mark, next_call) + self._grain
            for after, is_end, index in fluid.advance(seconds):
                self._passed_mark(min(began + after, until), is_end, index)
            while agenda and agenda[0][0] <= until and len(self.iteration_ends) < iterations:
                self._now, _, action, argument = heappop(agenda)
                action(argument)
            self._now = until
        return True

    def _call_at(self, time: float, action: Callable[[int], None], argument: int) -> None:
        self._events += 1
        heappush(self._agenda, (time, self._events, action, argument))

    def _begin(self, rank: int) -> None:
        incoming = self._layout.incoming[rank]
        self._unfinished[rank] = len(incoming) + len(self._layout.outgoing[rank])
        self._missing[rank] = self._inputs[rank]
        if not self._missing[rank]:
            self._compute(rank)
        for index in [index for index in incoming if self._arrived[index] > self._iteration[rank]]:
            self._take(index, rank)

    def _compute(self, rank: int) -> None:
        self._call_at(self._now + self._durations[rank], self._offer_results, rank)

    def _offer_results(self, rank: int) -> None:
        for index in self._layout.outgoing[rank]:
            self._is_offered[index] = True
            self._send_once_wanted(index)

    def _send_once_wanted(self, index: int) -> None:
        time = self._wanted_from[index]
        if time < inf:
            self._is_offered[index], self._wanted_from[index] = False, inf
            self._call_at(max(time, self._now), self._send, index)

    def _send(self, index: int) -> None:
        source, target = self._ends[index]
        bits = self._layout.transfers[index].bits
        if source == target:
            self._written(index)
            self._arrive(index)
            return
        self._fluid.start(index, source, target, bits, bits - _SOCKET_BUFFER)
        if bits <= _SOCKET_BUFFER:
            self._written(index)

    def _passed_mark(self, time: float, is_end: bool, index: int) -> None:
        if is_end:
            source, target = self._ends[index]
            self._call_at(time + self._layout.delays[source][target], self._arrive, index)
        else:
            self._call_at(time, self._written, index)

    def _written(self, index: int) -> None:
        self._transfer_done(self._layout.transfers[index].source)

    def _arrive(self, index: int) -> None:
        rank = self._layout.transfers[index].target
        self._arrived[index] += 1
        if self._arrived[index] == self._iteration[rank] + 1:
            self._take(index, rank)

    def _take(self, index: int, rank: int) -> None:
        """A message of the task's present iteration is there, so the receive of the next one is posted."""
        source, target = self._ends[index]
        self._wanted_from[index] = self._now + self._layout.delays[target][source]
        if self._is_offered[index]:
            self._send_once_wanted(index)
        if self._is_input[index]:
            self._missing[rank] -= 1
            if not self._missing[rank]:
                self._compute(rank)
        self._transfer_done(rank)

    def _transfer_done(self, rank: int) -> None:
        self._unfinished[rank] -= 1
        if self._unfinished[rank]:
            return
        iteration = self._iteration[rank]
        if rank in self._layout.workers:
            self._workers_past[iteration] = self._workers_past.get(iteration, 0) + 1
            if self._workers_past[iteration] == len(self._layout.workers):
                self.iteration_ends.append(self._now)
        self._iteration[rank] += 1
        self._begin(rank)
