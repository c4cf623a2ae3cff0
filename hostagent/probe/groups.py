"""Hands the sockets of each new process group to Trainbed. The first group also starts all other watching."""

from __future__ import annotations

import ctypes
import functools
import os
from contextlib import suppress
from typing import Any

import torch

from .channel import Channel
from .training import count_flops, watch_training
from .transfers import Transfers


def watch_groups() -> None:
    if not torch.distributed.is_available():
        return
    c10d: Any = torch.distributed.distributed_c10d
    create = c10d._new_process_group_helper
    session = _Session()

    @functools.wraps(create)
    def create_and_join(size: int, rank: int | None, members: list[int], *arguments: Any, **options: Any) -> Any:
        before = _sockets()
        created = create(size, rank, members, *arguments, **options)
        if rank is not None:
            descriptors = [number for name, number in _sockets().items() if name not in before]
            session.join(list(members) or list(range(size)), rank, descriptors)
        return created

    c10d._new_process_group_helper = create_and_join


class _Session:
    _channel: Channel | None = None

    def join(self, members: list[int], rank: int, descriptors: list[int]) -> None:
        is_first = self._channel is None
        channel = self._channel = self._channel or Channel()
        answer = channel.ask("group", descriptors, members=members, rank=members[rank])
        for index in answer["batched"]:
            ctypes.CDLL(None).trainbed_batch_reads(descriptors[index])  # from the guest's preloaded library
        if is_first:
            self._transfers = Transfers(channel, answer["follows"])
            watch_training(channel)
            if answer["counts"]:
                count_flops(channel)
        channel.resume()


def _sockets() -> dict[str, int]:
    found = {}
    for name in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):  # the listing's own descriptor
            target = os.readlink(f"/proc/self/fd/{name}")
            if target.startswith("socket:"):
                found[target] = int(name)
    return found
