"""CADDS and its baselines: which cluster meets a deadline, and for how much."""
