"""A training step's times, estimated from counted operations."""

import math

from trainbed.core.units import SECOND
from trainbed.workloads.models.architecture import Architecture, Optimizer
from trainbed.workloads.training import Gradient, ModelLayer, Precision, TrainingStep

# In 32 bits: the parameter and each moment are read and written, and the gradient is read.
_UPDATE_BYTES: dict[Optimizer, int] = {"sgd": 20, "adam": 28}
STATE_BYTES: dict[Optimizer, int] = {"sgd": 12, "adam": 16}  # a parameter, with its gradient and moments
_MEMORY_EFFICIENCY = 0.5


def estimate_step(model: Architecture, batch: int, dtype: Precision, flops: float, optimizer: int) -> TrainingStep:
    """`flops` is what the GPU sustains. A module's backward pass takes twice as long as its forward one."""
    layers = [ModelLayer(m.name, round(batch * m.operations / flops * SECOND), m.elements) for m in model.modules]
    gradients = []
    for index, module in reversed(list(enumerate(model.modules))):
        wait = (3 if module.recomputed else 2) * layers[index].forward
        for shape in module.shapes.values():
            gradients.append(Gradient(math.prod(shape), index, wait))
            wait = 0  # a module's gradients all appear at once
    return TrainingStep(tuple(layers), tuple(gradients), optimizer, dtype, measured=False)


def estimate_update(model: Architecture, memory_rate: float) -> int:
    """The optimiser is bound by memory, not by arithmetic."""
    return round(model.elements * _UPDATE_BYTES[model.optimizer] / (_MEMORY_EFFICIENCY * memory_rate) * SECOND)
