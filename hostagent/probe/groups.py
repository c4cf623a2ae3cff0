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
    channel: Channel | None = None

    @functools.wraps(create)
    def create_and_join(size: int, rank: int | None, members: list[int], *arguments: Any, **options: Any) -> Any:
        nonlocal channel
        before = _sockets()
        created = create(size, rank, members, *arguments, **options)
        if rank is None:
            return created
        descriptors = [number for name, number in _sockets().items() if name not in before]
        members = list(members) or list(range(size))
        is_first = channel is None
        channel = channel or Channel()
        answer = channel.ask("group", descriptors, members=members, rank=members[rank])
        for index in answer["batched"]:
            ctypes.CDLL(None).trainbed_batch_reads(descriptors[index])  # from the guest's preloaded library
        if is_first:
            Transfers(channel, answer["follows"])  # the hooks that it installs keep it alive
            watch_training(channel)
            if answer["counts"]:
                count_flops(channel)
        channel.resume()
        return created

    c10d._new_process_group_helper = create_and_join


def _sockets() -> dict[str, int]:
    found = {}
    for name in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):  # the listing's own descriptor
            target = os.readlink(f"/proc/self/fd/{name}")
            if target.startswith("socket:"):
                found[target] = int(name)
    return found
