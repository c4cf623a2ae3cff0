"""The queue stage of every switch port. OpenFlow has no ECN threshold, so these go over netlink."""

from dataclasses import replace

from trainbed.core.decisions import SetThreshold, SetWeight
from trainbed.core.events import QueueCounters
from trainbed.model.plan import Plan
from trainbed.model.stages import queue_stage, shaper_rate
from trainbed.system.netlink import TrafficControl
from trainbed.system.queue_stage import change_queue, change_rate, install_queues, read_queues, verify_queues


class SwitchQueues:
    def __init__(self, plan: Plan) -> None:
        self._tc = TrafficControl()
        self._ports = {port.name: port for port in plan.network.switch_ports}
        self._stages = {name: queue_stage(plan, port) for name, port in self._ports.items()}
        for stage in self._stages.values():
            install_queues(self._tc, stage)
        self.verify()

    def verify(self) -> None:
        verify_queues(self._tc, list(self._stages.values()))

    def change(self, decision: SetThreshold | SetWeight) -> None:
        for name in self._ports if decision.port is None else [decision.port]:
            stage = self._stages[name]
            queues = list(stage.queues)
            for index in range(len(queues)) if decision.queue is None else [decision.queue]:
                if isinstance(decision, SetThreshold):
                    queues[index] = replace(queues[index], threshold=decision.bytes)
                else:
                    quantum = decision.weight * self._ports[name].settings.frame_bytes
                    queues[index] = replace(queues[index], quantum=quantum)
                change_queue(self._tc, stage.interface, index, queues[index])
            self._stages[name] = replace(stage, queues=tuple(queues))

    def set_rate(self, name: str, rate: int) -> None:
        shaped = shaper_rate(replace(self._ports[name].settings, rate=rate))
        self._stages[name] = replace(self._stages[name], rate=shaped)
        change_rate(self._tc, self._stages[name])

    def counters(self) -> tuple[QueueCounters, ...]:
        names = {self._tc.interfaces[port.interface]: name for name, port in self._ports.items()}
        return tuple(read_queues(self._tc, names))
