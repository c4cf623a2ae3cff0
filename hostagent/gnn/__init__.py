"""The ranks of a GNN job that really trains."""
