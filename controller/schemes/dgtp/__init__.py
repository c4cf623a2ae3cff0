"""DGTP and its baselines as schemes, and the enforcing of their flows' rates."""
