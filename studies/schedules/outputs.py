"""The files that `cluster` and `broker` are asked for. A wrong request is refused before anything is simulated."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainbed.core.errors import InputError
from trainbed.core.layout import PAGE
from trainbed.core.units import parse_span
from trainbed.studies.schedules.results import Results
from trainbed.system.drafts import all_or_nothing


@dataclass(frozen=True)
class Outputs:
    """What serves them is imported on demand, as most calls ask for none."""

    out: Path | None = None
    overwrite: bool = False
    figures: str | None = None
    export: Path | None = None
    at: str | None = None
    network: Path | None = None
    export_cluster: str | None = None
    placement: str = "packed"

    def __post_init__(self) -> None:
        if self.figures and self.figures.lower() not in ("pdf", "svg"):
            raise InputError(f"--figures {self.figures}: choose pdf or svg.")
        for flag, value, needed, given in (
            ("--figures", self.figures, "--out DIR", self.out),
            ("--at", self.at, "--export FILE", self.export),
            ("--export-cluster", self.export_cluster, "--export FILE", self.export),
            ("--network", self.network, "--export FILE", self.export or self.placement == "predict"),
        ):
            if value is not None and not given:
                raise InputError(f"{flag} {value} would do nothing without {needed}. Add that, or remove it.")
        self._time_s()
        if self.out:
            from trainbed.report.folder.choosing import check_schedule_folder

            check_schedule_folder(self.out, self.overwrite)
        if self.export:
            from trainbed.studies.schedules.export import check_export_file
            from trainbed.studies.schedules.network import read_network

            check_export_file(self.export, self.overwrite)
            if self.network:
                read_network(self.network)

    def write(self, results: Results) -> tuple[dict[str, Any], list[str]]:
        """What to add to the command's JSON, and to its text. The first policy's schedule is the one exported."""
        written: dict[str, Any] = {}
        lines = []
        with all_or_nothing() as drafts:
            if self.out:
                from trainbed.studies.schedules.folder import save_schedules

                save_schedules(results, self.out, self.overwrite, self.figures and self.figures.lower(), drafts)
                written["folder"] = str(self.out)
                lines += [f"Results: {self.out}", f"Report: {self.out / PAGE}"]
            if self.export:
                from trainbed.studies.schedules.export import export_moment
                from trainbed.studies.schedules.moment import find_moment
                from trainbed.studies.schedules.network import pool_network

                moment = find_moment(results.schedules[0], self._time_s(), self.export_cluster)
                network = pool_network(moment.pool, self.network)
                export = export_moment(moment, network, self.export, self.overwrite, drafts)
                written["export"] = export.as_json()
                command = f"trainbed compare {shlex.quote(str(self.export))} --schemes dctcp,gsched"
                lines.append(f"Exported: {self.export}")
                lines += [f"  {note}" for note in (*export.notes, f"Measure it: {command}")]
        return written, lines

    def _time_s(self) -> float | None:
        if self.at is None or self.at.lower() == "busiest":
            return None
        try:
            return parse_span(self.at if self.at.strip()[-1:].isalpha() else f"{self.at}s")
        except ValueError:
            examples = "5400s, 90min, 1.5h or 2d"
            raise InputError(f"--at {self.at}: give a time since the first arrival, as in {examples}.") from None
