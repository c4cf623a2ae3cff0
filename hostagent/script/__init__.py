"""Trainbed's side of a user's script: launching its ranks, and answering the probe in each."""
