"""Marks a script's backward passes and optimiser steps, and counts its floating-point operations."""

from __future__ import annotations

import atexit
import functools
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .channel import Channel, on_gpu


def watch_training(channel: Channel) -> None:
    steps = _Steps(channel)
    register_optimizer_step_pre_hook(steps.enter)
    register_optimizer_step_post_hook(steps.leave)
    backward, depth = torch.autograd.backward, 0

    @functools.wraps(backward)
    def marked_backward(*arguments: Any, **options: Any) -> None:
        nonlocal depth
        if not depth:  # checkpointing runs one inside another
            channel.mark("forward")
        depth += 1
        try:
            backward(*arguments, **options)
        finally:
            depth -= 1
        if not depth:
            channel.mark("backward")

    torch.autograd.backward = marked_backward


class _Steps:
    """Only the first optimiser counts, so that one inside another, or a GAN's second, adds no iterations."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self._depth = channel, 0
        self._first: Callable[[], object] = lambda: None

    def enter(self, optimiser: object, *_: object) -> None:
        if self._first() is None:
            self._first, self._depth = weakref.ref(optimiser), 0
        if optimiser is self._first():
            self._depth += 1

    def leave(self, optimiser: object, *_: object) -> None:
        if optimiser is self._first():
            self._depth -= 1
            if not self._depth:
                gpu = torch.cuda.get_device_properties(torch.cuda.current_device()) if on_gpu() else None
                self._channel.mark("optimizer", gpu=gpu and [gpu.name, str(gpu.uuid)])


def count_flops(channel: Channel) -> None:
    from torch.utils import flop_counter
    from torch.utils._python_dispatch import TorchDispatchMode

    def attention(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
        return int(2 * query.shape[:-1].numel() * key.shape[-2] * (query.shape[-1] + value.shape[-1]))

    def recurrence(inputs: Any, weights: Any, hidden_weights: Any, *_: Any, **__: Any) -> int:
        return int(2 * inputs.shape[:-1].numel() * (weights.numel() + hidden_weights.numel()))

    # torch's table has only the GPU's attention. The backward pass makes the scores again: five products to two.
    aten = torch.ops.aten
    formulas: dict[object, Callable[..., int]] = {
        aten._scaled_dot_product_flash_attention_for_cpu: attention,
        aten._scaled_dot_product_flash_attention_for_cpu_backward: lambda _, *rest, **__: 5 * attention(*rest) // 2,
        aten.mkldnn_rnn_layer: recurrence,
        aten.mkldnn_rnn_layer_backward: lambda *arguments, **_: 2 * recurrence(*arguments),
        **flop_counter.flop_registry,
    }
    counts: Counter[str] = Counter()  # by dtype

    class Counting(TorchDispatchMode):  # type: ignore[no-untyped-call]
        def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
            kinds, options = {kind.__name__ for kind in types}, options or {}
            if "DTensor" in kinds:
                return NotImplemented  # it comes back with this rank's shards
            formula = None if "FakeTensor" in kinds else formulas.get(operator.overloadpacket)
            if not formula and torch.is_inference_mode_enabled():  # `linear` and its like then arrive whole
                with self:
                    result = operator.decompose(*arguments, **options)
                    if result is not NotImplemented:
                        return result
            result = operator(*arguments, **options)
            if formula and not arguments[0].is_meta:
                counts[str(arguments[0].dtype)] += formula(*arguments, **options, out_val=result)
            return result

    def take() -> dict[str, int]:
        total = dict(counts)
        counts.clear()
        return total

    mode: Any = Counting()  # type: ignore[no-untyped-call]
    mode.__enter__()
    atexit.register(mode.__exit__, None, None, None)
    channel.take_flops = take
