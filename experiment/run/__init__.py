"""Runs a plan on packets, and fills its result folder."""
