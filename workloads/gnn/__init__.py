"""Distributed training of a graph neural network: graphs, sampling, and the tasks' programs."""
