"""Checks what a machine can run, and gives it what it lacks."""
