"""Predicts a plan with the flow-level model."""
