"""What becomes of a simulated schedule: its result folder, and experiments that put it on packets."""
