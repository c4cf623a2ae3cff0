"""DGTP and its baselines: where the tasks of GNN training go, and how fast their flows run."""
