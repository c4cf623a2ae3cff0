"""What a GNN job that really trains starts from, and where its ranks leave what they found."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainbed.core.layout import weight_parts
from trainbed.workloads.gnn.dataset import Dataset, seeded
from trainbed.workloads.gnn.tasks import GnnTraffic, Sage

Floats = NDArray[np.float32]

_COPIES_OF_A_MESSAGE = 4  # the sender's and the parts that it is made of, and the receiver's for two iterations
_COPIES_OF_THE_MODEL = 3  # on each worker, and on the servers together
_COPIES_OF_A_LAYER = 4  # its neighbours' means and its output, and their gradients


@dataclass(frozen=True)
class Training:
    """The weights are one flat array: for each layer, the three tensors of `shapes` in turn."""

    dataset: Dataset
    sage: Sage
    seed: int
    learning_rate: float

    @property
    def widths(self) -> tuple[int, ...]:
        return self.sage.widths(self.dataset.features.shape[1], self.dataset.classes)

    def shapes(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """Matrices are laid out as torch.nn.Linear has them."""
        for layer, (before, after) in enumerate(pairwise(self.widths)):
            yield f"layer{layer}.own", (after, before)
            yield f"layer{layer}.neighbours", (after, before)
            yield f"layer{layer}.bias", (after,)

    def named(self, weights: Floats) -> dict[str, Floats]:
        """Views of the flat array."""
        shapes = dict(self.shapes())
        parts = np.split(weights, np.cumsum([prod(shape) for shape in shapes.values()])[:-1])
        return {name: part.reshape(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}

    def first_weights(self) -> Floats:
        """Glorot's uniform matrices, and no bias. Every rank makes the same, so they need not be sent."""
        random = seeded("weights", self.seed)
        tensors = []
        for _, shape in self.shapes():
            limit = (6 / sum(shape)) ** 0.5 if len(shape) == 2 else 0.0
            tensors.append(random.uniform(-limit, limit, prod(shape)))
        return np.concatenate(tensors, dtype=np.float32)

    def graph_memory(self) -> int:
        return sum(value.nbytes for value in vars(self.dataset).values() if isinstance(value, np.ndarray))

    def work_memory(self, traffic: GnnTraffic) -> int:
        """Of all ranks together, at the largest batches."""
        messages = sum(max(message.sizes) for message in traffic.messages())
        models = 4 * traffic.parameters * (traffic.tasks.workers + 1)
        widths = [before + after for before, after in pairwise(self.widths)]
        layers = sum(
            max(4 * int(np.dot(batch.nodes[-2::-1], widths)) for batch in batches) for batches in traffic.batches
        )
        return _COPIES_OF_A_MESSAGE * messages + _COPIES_OF_THE_MODEL * models + _COPIES_OF_A_LAYER * layers


class TrainingOutputs:
    """A folder that the ranks of one job write into, and that is read and removed after the run."""

    def __init__(self, results: Path, job: str) -> None:
        self.folder = results / weight_parts(job)

    def losses(self, worker: int) -> Path:
        """An fp32 number an iteration."""
        return self.folder / f"worker{worker}"

    def shard(self, server: int) -> Path:
        """Its fp32 weights after the last iteration."""
        return self.folder / f"server{server}"
