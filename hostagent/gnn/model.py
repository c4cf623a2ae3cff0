"""GraphSAGE with mean aggregation, and Adam, on flat fp32 weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from trainbed.workloads.gnn.dataset import Ids
from trainbed.workloads.gnn.messages import Unpacked
from trainbed.workloads.gnn.training import Floats, Training

_MEAN_DECAY, _SQUARE_DECAY, _EPSILON = 0.9, 0.999, 1e-8


class _Block(NamedTuple):
    """What one layer works on, as CSR: the neighbours of each of the first nodes of its input."""

    neighbours: torch.Tensor
    bounds: torch.Tensor


def loss_and_gradients(training: Training, weights: Floats, batches: Sequence[Unpacked]) -> tuple[float, Floats]:
    """Of the mean cross-entropy over all the batches' seeds."""
    tensors = [tensor.requires_grad_() for tensor in _tensors(training, weights)]
    # A copy is aligned, so the order of its sums cannot depend on where a message happened to lie.
    scores = [_forward(tensors, torch.tensor(batch.features), _blocks(batch)) for batch in batches]
    labels = torch.from_numpy(np.concatenate([batch.labels for batch in batches]))
    loss = functional.cross_entropy(torch.cat(scores), labels)
    return loss.item(), torch.cat([part.ravel() for part in torch.autograd.grad(loss, tensors)]).numpy()


def score_graph(training: Training, weights: Floats) -> Floats:
    """Each node's score for each class, from all its neighbours and not from a sample."""
    dataset = training.dataset
    blocks = [_block(dataset.indices, dataset.indptr)] * len(training.sage.fanouts)
    return _forward(_tensors(training, weights), torch.from_numpy(dataset.features), blocks).numpy()


class Adam:
    """torch.optim would have each server load torch's compiler, which takes longer than a short run."""

    def __init__(self, weights: Floats, learning_rate: float) -> None:
        self._weights, self._learning_rate, self._steps = torch.tensor(weights), learning_rate, 0
        self._mean, self._square = torch.zeros_like(self._weights), torch.zeros_like(self._weights)

    def step(self, gradients: Floats) -> Floats:
        """Returns the new weights."""
        self._steps += 1
        slope = torch.from_numpy(gradients)
        self._mean.mul_(_MEAN_DECAY).add_(slope * (1 - _MEAN_DECAY))
        self._square.mul_(_SQUARE_DECAY).add_(slope * slope * (1 - _SQUARE_DECAY))
        spread = (self._square / (1 - _SQUARE_DECAY**self._steps)).sqrt_().add_(_EPSILON)
        self._weights = self._weights - self._mean / spread * (self._learning_rate / (1 - _MEAN_DECAY**self._steps))
        return self._weights.numpy()


def _tensors(training: Training, weights: Floats) -> list[torch.Tensor]:
    return [torch.tensor(part) for part in training.named(weights).values()]


def _forward(tensors: Sequence[torch.Tensor], features: torch.Tensor, blocks: Sequence[_Block]) -> torch.Tensor:
    for layer, (neighbours, bounds) in enumerate(blocks):
        own, of_neighbours, bias = tensors[3 * layer : 3 * layer + 3]
        inputs = features.relu() if layer else features
        # A node without neighbours gets zeros.
        means = functional.embedding_bag(neighbours, inputs, bounds, mode="mean", include_last_offset=True)
        features = functional.linear(inputs[: len(means)], own, bias) + functional.linear(means, of_neighbours)
    return features


def _blocks(batch: Unpacked) -> list[_Block]:
    """The first layer has the outermost hop."""
    blocks = []
    for count, (nodes, neighbours) in zip(batch.counts[:-1], batch.edges, strict=True):
        order = np.argsort(nodes, kind="stable")
        blocks.append(_block(neighbours[order], np.searchsorted(nodes[order], np.arange(count + 1))))
    return blocks[::-1]


def _block(neighbours: Ids, bounds: Ids) -> _Block:
    return _Block(*(torch.from_numpy(ids.astype(np.int64)) for ids in (neighbours, bounds)))
