"""experiment.yaml, the resolved experiment that a result folder keeps."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from trainbed.core.layout import EXPERIMENT


def read_settings(folder: Path) -> str:
    path = folder / EXPERIMENT
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


def as_yaml(data: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 120
    yaml.dump(data, text)
    return text.getvalue()
