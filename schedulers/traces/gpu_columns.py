"""A job's GPUs, which a trace gives as a total, or for each of the job's workers or nodes."""

from collections.abc import Sequence
from math import prod

from trainbed.core.user_tables import Row, Table
from trainbed.schedulers.traces.entries import UnusableRowError, amount, count


def _counts(*nouns: str) -> list[str]:
    forms = ("{}s", "num_{}s", "n_{}s", "{}_num", "{}_count")
    return [form.format(noun) for noun in nouns for form in forms]


def _gpus_per(*nouns: str) -> list[str]:
    return [f"{gpus}_per_{noun}" for noun in nouns for gpus in ("gpus", "gpu", "num_gpus", "nproc")]


_WORKERS = ("worker", "replica", "pod", "instance")
_NODES = ("node", "host", "server", "machine")
GPU_COLUMNS = {
    "total_gpus": ["total_gpus", "gpus_total"],
    "gpus": ["gpus", "num_gpu", "num_gpus", "n_gpus", "gpu_count", "gpu_num", "num_replicas"],
    "gpus_per_worker": _gpus_per(*_WORKERS),
    "gpus_per_node": _gpus_per(*_NODES),
    "gpu_request": ["gpu_request"],  # as in Kubernetes, of each worker
    "workers": [*_counts(*_WORKERS), "inst_num"],
    "nodes": _counts(*_NODES),
}
# The columns whose product is a job's GPUs, the surest first.
_PRODUCTS = (
    ("total_gpus",),
    ("gpus_per_worker", "workers"),
    ("gpus_per_node", "nodes"),
    ("gpus",),
    ("gpu_request", "workers"),
    ("gpu_request", "nodes"),
    ("gpu_request",),
)


def gpu_factors(table: Table, places: dict[str, int]) -> tuple[str, ...]:
    """The columns to multiply. Empty if the table has none."""
    factors = next((columns for columns in _PRODUCTS if places.keys() >= set(columns)), ())
    for each, many in ("gpus_per_worker", "workers"), ("gpus_per_node", "nodes"):
        if each in places and not factors:
            problem = f"'{table.headings[places[each]]}' is not all of a job's GPUs."
            raise table.error(f"{problem} Add a column named {many}, or one named total_gpus.")
    return factors


def job_gpus(row: Row, factors: Sequence[str] = ("gpus",)) -> int:
    if amount(row, factors[0], may_be_zero=True) == 0:
        raise UnusableRowError(row, "it asks for no GPUs")
    return prod(count(row, column) for column in factors)


def check_is_total(row: Row, table: Table, places: dict[str, int]) -> None:
    """For a plain `gpus`. Beside a count of workers it may be either; beside nodes it is the total, if it can be."""
    for column in "workers", "nodes":
        if column not in places or places[column] == places["gpus"]:
            continue
        try:
            gpus, many = count(row, "gpus"), count(row, column)
        except UnusableRowError:
            continue
        if many > (1 if column == "workers" else gpus):
            problem = f"with '{table.headings[places[column]]}' at {many}, {gpus} could be all of the job's GPUs"
            remedy = f"Name the column total_gpus or gpus_per_{column[:-1]}."
            raise row.error(table.headings[places["gpus"]], f"{problem} or those of each of its {column}. {remedy}")
