"""A sweep in words, the same in the terminal, on its page and on its plots."""

from collections.abc import Collection, Sequence

from trainbed.studies.sweep.table import Row


def span(counts: Collection[float]) -> str:
    low, high = min(counts), max(counts)
    return f"{low:.0f}" if low == high else f"{low:.0f} to {high:.0f}"


def warmup_left_out(rows: Sequence[Row]) -> str:
    counts = {row["warmup"] for row in rows if row["counted"] and row["warmup"] is not None}
    if not counts:
        return ""
    if counts == {0}:
        return "Warm-up is included."
    return f"Warm-up left out: {span(counts)} iteration{'s' * (counts != {1})} a job."


def bound_mark(rows: Sequence[Row]) -> str:
    """What goes before a figure of these runs."""
    return ">" if any(row["starved"] for row in rows) else ""
