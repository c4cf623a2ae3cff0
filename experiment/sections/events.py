"""An entry of `events`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from trainbed.experiment.sections.fields import TIMES, Delay, NodeName, Rate, Section, Share, Time, key_error

MAX_EVENTS = 200
_OF_A_LINK = ("state", "rate", "delay", "loss")


class EventSection(Section):
    at: Time
    link: NodeName | None = None
    state: Literal["down", "up"] | None = None
    rate: Rate | None = None
    delay: Delay | None = None
    loss: Share | None = None
    host: NodeName | None = None
    slowdown: Annotated[float, Field(ge=1, le=1000), TIMES] | None = None

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        changes = [key for key in _OF_A_LINK if getattr(self, key) is not None]
        if (self.link is None) == (self.host is None):
            raise ValueError("an event is of one `link` or one `host`, as in {at: 1s, link: s0:s1, state: down}.")
        if self.host is not None and changes:
            raise key_error(changes[0], f"that is for a link. For this host's, write `link: {self.host}`.")
        if self.host is not None and self.slowdown is None:
            raise ValueError("`slowdown` is missing. Add it, as in `slowdown: 2`; 1 restores the host.")
        if self.link is not None and self.slowdown is not None:
            raise key_error("slowdown", "that is for a `host`. To slow a link, give it a `rate`.")
        if self.link is not None and not changes:
            raise ValueError("nothing happens to the link. Add `state: down`, `state: up`, `rate`, `delay` or `loss`.")
        return self
