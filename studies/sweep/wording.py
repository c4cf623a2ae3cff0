"""A sweep in words, the same in the terminal, on its page and on its plots."""

from collections.abc import Collection, Sequence

from trainbed.studies.sweep.table import Row


def span(counts: Collection[float]) -> str:
    low, high = min(counts), max(counts)
    return f"{low:.0f}" if low == high else f"{low:.0f} to {high:.0f}"


def warmup_left_out(rows: Sequence[Row]) -> str:
    counts = {row["warmup"] for row in rows if row["counted"] and row["warmup"] is not None}
    return warmup_of(counts) if counts else ""


def warmup_of(counts: Collection[int]) -> str:
    """From the iterations that each job leaves out."""
    if not any(counts):
        return "Warm-up is included."
    noun = "iteration" if set(counts) == {1} else "iterations"
    return f"Warm-up left out: {span(counts)} {noun} a job."


def bound_mark(rows: Sequence[Row]) -> str:
    """What goes before a figure of these runs."""
    return ">" if any(row["starved"] for row in rows) else ""
