"""What the results of a sweep and of a comparison have in common."""

from collections import Counter
from pathlib import Path
from typing import Any

from trainbed.experiment.report.writing import page_in


class BatchResult:
    """No dataclass: each result lists these among its own fields, in the order of its JSON."""

    folder: Path
    points: list[dict[str, Any]]

    @property
    def statuses(self) -> dict[str, int]:
        return dict(Counter(point["status"] for point in self.points))

    @property
    def page(self) -> Path | None:
        """Its report.html, if it has one."""
        return page_in(self.folder)
