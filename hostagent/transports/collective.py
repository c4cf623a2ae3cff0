"""One rank's part in one collective on one gloo process group: what it puts in, the call, and what must come out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from trainbed.hostagent.transports import payloads
from trainbed.hostagent.transports.payloads import Array
from trainbed.workloads.program import Kind

_TORCH_TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_Contents = Iterator[tuple[Array, Array]]  # parts of a tensor, each with the period of values that fills it


@dataclass(frozen=True)
class Collective:
    """`place` and `root` count within the process group. A `name` tells one collective's values from another's."""

    kind: Kind
    dtype: str
    group: Any
    place: int
    count: int
    root: int
    tensor: Array
    arrivals: Array  # only an all-to-all has its output apart from its input

    def fill(self, name: object) -> None:
        for part, period in self._inputs(name):
            payloads.fill(part, period)

    def start(self) -> Any:
        whole = self._torch(self.tensor)
        if self.kind is Kind.ALLREDUCE:
            return self.group.allreduce([whole])
        if self.kind is Kind.ALLGATHER:
            return self.group._allgather_base(whole, self._torch(self._own_share))
        if self.kind is Kind.REDUCE_SCATTER:
            return self.group._reduce_scatter_base(self._torch(self._own_share), whole)
        if self.kind is Kind.ALLTOALL:
            return self.group.alltoall_base(self._torch(self.arrivals), whole, [], [])
        return self.group.broadcast(whole, self.root)

    def is_right(self, name: object) -> bool:
        return all(payloads.holds(part, period) for part, period in self._outputs(name))

    def _inputs(self, name: object) -> _Contents:
        if self.kind in (Kind.ALLREDUCE, Kind.REDUCE_SCATTER):
            yield self.tensor, payloads.summand(payloads.phase(name), self.place, self.count, self.dtype)
        elif self.kind is Kind.ALLGATHER:
            yield self._own_share, self._values(name, self.place)
        elif self.kind is Kind.ALLTOALL:
            yield from ((share, self._values(name, self.place, to)) for to, share in self._shares(self.tensor))
        elif self.place == self.root:
            yield self.tensor, self._values(name)

    def _outputs(self, name: object) -> _Contents:
        if self.kind is Kind.ALLREDUCE:
            yield self.tensor, payloads.total(payloads.phase(name), self.count, self.dtype)
        elif self.kind is Kind.REDUCE_SCATTER:
            start = (payloads.phase(name) + self.place * len(self._own_share)) % payloads.PERIOD
            yield self._own_share, payloads.total(start, self.count, self.dtype)
        elif self.kind is Kind.ALLGATHER:
            yield from ((share, self._values(name, source)) for source, share in self._shares(self.tensor))
        elif self.kind is Kind.ALLTOALL:
            yield from ((part, self._values(name, source, self.place)) for source, part in self._shares(self.arrivals))
        else:
            yield self.tensor, self._values(name)

    @property
    def _own_share(self) -> Array:
        share: Array = self.tensor.reshape(self.count, -1)[self.place]
        return share

    def _shares(self, tensor: Array) -> Iterator[tuple[int, Array]]:
        return enumerate(np.split(tensor, self.count))

    def _values(self, *message: object) -> Array:
        return payloads.numbers_from(payloads.phase(*message), self.dtype)

    def _torch(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(array).view(_TORCH_TYPES[self.dtype])
