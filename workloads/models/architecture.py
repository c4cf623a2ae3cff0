"""A model as the modules that have parameters, in the order that its forward pass runs them."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

Optimizer = Literal["sgd", "adam"]


class Module(NamedTuple):
    """Its counts are for one sample, and include the work without parameters that follows it."""

    name: str
    shapes: dict[str, tuple[int, ...]]  # of its parameters, in the order that their gradients appear
    operations: int = 0  # of the forward pass's matrix products and convolutions; a multiply-add is two
    outputs: int = 0  # elements
    recomputed: bool = False  # the backward pass repeats its forward one

    @property
    def elements(self) -> int:
        return sum(map(math.prod, self.shapes.values()))


class Efficiency(NamedTuple):
    """The shares of a GPU's peaks that a model is assumed to sustain."""

    fp32: float = 0.5
    half: float = 0.5


@dataclass(frozen=True)
class Architecture:
    name: str
    modules: tuple[Module, ...]
    sample: str  # what one is, in words
    batch: int  # the usual number of them on one GPU
    optimizer: Optimizer
    efficiency: Efficiency

    @property
    def elements(self) -> int:
        return sum(module.elements for module in self.modules)

    @property
    def operations(self) -> int:
        return sum(module.operations for module in self.modules)


def linear(name: str, inputs: int, outputs: int, rows: int = 1) -> Module:
    return Module(name, {"bias": (outputs,), "weight": (outputs, inputs)}, 2 * rows * inputs * outputs, rows * outputs)


def norm(name: str, width: int, rows: int) -> Module:
    return Module(name, {"weight": (width,), "bias": (width,)}, outputs=rows * width)
