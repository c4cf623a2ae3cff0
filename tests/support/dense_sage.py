"""GraphSAGE in one process, on dense matrices, in fp64 and with torch's own Adam. It shares only the samples."""

import numpy as np
import torch

torch.set_num_threads(1)  # on such small matrices, and beside other tests, more threads only wait for each other


def mean_matrix(nodes, neighbours, shape):
    matrix = torch.zeros(shape, dtype=torch.float64)
    matrix[torch.tensor(nodes).long(), torch.tensor(neighbours).long()] = 1
    return matrix / matrix.sum(1, keepdim=True).clamp(min=1)


def forward(weights, features, matrices):
    hidden = torch.tensor(features).double()
    for layer, matrix in enumerate(matrices):
        own, neighbours, bias = (weights[f"layer{layer}.{part}"] for part in ("own", "neighbours", "bias"))
        hidden = hidden[: len(matrix)] @ own.T + matrix @ (hidden @ neighbours.T) + bias
        hidden = hidden.relu() if layer + 1 < len(matrices) else hidden
    return hidden


def train(job, learning_rate):
    """The losses and final weights of a compiled job."""
    training, tasks = job.training, job.sizes.tasks
    data, first = training.dataset, training.named(training.first_weights())
    weights = {name: torch.tensor(array).double().requires_grad_() for name, array in first.items()}
    optimizer, losses = torch.optim.Adam(weights.values(), learning_rate), []
    for iteration in range(job.iterations):
        scores, seeds = [], []
        for sampler in range(tasks.samplers):
            nodes, counts, edges = data.sample(tasks, training.sage, training.seed, sampler, iteration)
            matrices = [mean_matrix(*edges[hop], counts[hop : hop + 2]) for hop in reversed(range(len(edges)))]
            scores.append(forward(weights, data.features[nodes], matrices))
            seeds += nodes[: counts[0]].tolist()
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(torch.cat(scores), torch.tensor(data.labels[seeds]))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, {name: tensor.detach().numpy() for name, tensor in weights.items()}


def accuracy(data, arrays):
    count = len(data.labels)
    matrix = mean_matrix(np.repeat(np.arange(count), np.diff(data.indptr)), data.indices, (count, count))
    weights = {name: torch.tensor(array).double() for name, array in arrays.items()}
    guesses = forward(weights, data.features, [matrix] * (len(weights) // 3)).argmax(1).numpy()
    return np.mean(guesses[data.test] == data.labels[data.test])
