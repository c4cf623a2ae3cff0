"""Counts and lists, as messages give them."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def first_few(items: Iterable[object], most: int = 4, separator: str = ", ", rest: str = " and {} more") -> str:
    """As in `a, b, c, d and 3 more`."""
    texts = [str(item) for item in items]
    shown = separator.join(texts[:most])
    if len(texts) <= most:
        return shown
    return shown + rest.format(f"{len(texts) - most:,}")


def named_jobs(names: Iterable[str], most: int = 4) -> str:
    """As in `job 'a'`, or `jobs 'a', 'b'`."""
    quoted = [f"'{name}'" for name in names]
    noun = "job" if len(quoted) == 1 else "jobs"
    return f"{noun} {first_few(quoted, most)}"
