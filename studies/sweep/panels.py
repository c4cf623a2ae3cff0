"""What the plots show: the table's rows, grouped so that only seeds are ever averaged."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from trainbed.studies.sweep.quantities import as_quantity
from trainbed.studies.sweep.table import Row


@dataclass(frozen=True)
class Axis:
    key: str
    places: Mapping[str, float]  # from left to right
    numeric: bool

    @property
    def logarithmic(self) -> bool:
        return self.numeric and 0 < 20 * min(self.places.values()) <= max(self.places.values())

    def places_of(self, scheme: int, schemes: int) -> list[float]:
        """Where nothing lies between two values, schemes stand side by side."""
        side_by_side = not self.numeric and self.key != "scheme"
        shift = 0.5 * (scheme - (schemes - 1) / 2) / schemes if side_by_side else 0
        return [place + shift for place in self.places.values()]


@dataclass
class Panel:
    """One job, with every other varied key held still."""

    job: str
    held: dict[str, str]
    # By scheme and then by the key's value: each seed's figure.
    times: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)  # the status of each run that does not count
    bounds: set[tuple[str, str]] = field(default_factory=set)  # the schemes and values at which the job starved

    @property
    def title(self) -> str:
        return ", ".join([f"Job {self.job}", *(f"{key}={value}" for key, value in self.held.items())])

    @property
    def omissions(self) -> str:
        return ", ".join(f"{count} {status}" for status, count in Counter(self.left_out).items())


def make_axes(rows: Sequence[Row], varied: Sequence[str]) -> Iterator[Axis]:
    for key in [key for key in varied if len({row[key] for row in rows}) > 1] or ["scheme"]:
        values = tuple(dict.fromkeys(row[key] for row in rows))
        if quantity := as_quantity(values):
            yield Axis(key, dict(sorted(quantity.amounts.items(), key=lambda item: item[1])), numeric=True)
        else:
            yield Axis(key, {value: place for place, value in enumerate(values)}, numeric=False)


def make_panels(rows: Sequence[Row], key: str, varied: Sequence[str], column: str = "mean_iteration_s") -> list[Panel]:
    panels: dict[tuple[str, ...], Panel] = {}
    for row in rows:
        if row["counted"] and row[column] is None:
            continue  # a background job has no iterations, and no other job has flows
        held = {other: row[other] for other in varied if other != key}
        panel = panels.setdefault((row["job"], *held.values()), Panel(row["job"], held))
        if row["counted"]:
            panel.times.setdefault(row["scheme"], {}).setdefault(row[key], []).append(row[column])
            if row["starved"]:
                panel.bounds.add((row["scheme"], row[key]))
        else:
            panel.left_out.append(row["status"])
    return list(panels.values())
