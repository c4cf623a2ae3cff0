"""The reference: least remaining transfer first, with exact knowledge and no control delay."""

from collections.abc import Iterator
from typing import Annotated

from annotated_types import Ge, Le

from trainbed.controller.schemes.gsched.scheme import Gsched
from trainbed.core.decisions import Decision, Send
from trainbed.core.events import TransferBegan


class Ideal(Gsched):
    """It enforces its ranks as Gsched does, so that the two differ only in their rule, knowledge and delay."""

    class Parameters(Gsched.Parameters):
        ageing: Annotated[float, Ge(0), Le(10)] = 0
        gpu_weight: Annotated[float, Ge(0), Le(10)] = 0
        stickiness: Annotated[float, Ge(0), Le(10)] = 0

    instant = True
    note = "`ideal` is least remaining transfer first. That is not the best possible order, so others can beat it."

    def on_transfer_began(self, event: TransferBegan) -> Iterator[Decision]:
        yield from super().on_transfer_began(event)
        rivals = [item.backlog for job, item in self.jobs.items() if job != event.job and item.backlog.active]
        if self.jobs[event.job].backlog.active:
            # Their answers come in the same instant, so a newcomer is ranked against the true bytes left.
            yield from (Send(None, host) for host in dict.fromkeys(host for item in rivals for host in item.senders))
