"""Turns an experiment file into a plan."""
