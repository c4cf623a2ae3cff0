"""Runs a plan to its end: the launcher and its watchdog outside, and the supervisor inside."""
