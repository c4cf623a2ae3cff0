"""Tells a checkpoint by its name."""

import re
from pathlib import Path

_SAYS_SO = re.compile(r"(?i)(?<![a-z])(checkpoint|ckpt|chkpt)s?(?![a-z])")
_SAYS_PROGRESS = re.compile(
    r"(?i)(?<![a-z])(snapshot|last|latest|best|final|resume|state|model|weights|optim|optimi[sz]er|epoch|step|iter)"
    r"(?![a-z])"
)
_WEIGHTS = (".pt", ".pth", ".pth.tar")
_CODE_AND_SETTINGS = (".py", ".sh", ".so", ".yaml", ".yml", ".toml", ".ini", ".cfg")


def is_checkpoint(name: str) -> bool:
    """Of a file, or of a folder that is one checkpoint or holds several."""
    if name.endswith(_CODE_AND_SETTINGS) or "config" in name.lower():
        return False
    return bool(_SAYS_SO.search(name) or (holds_weights(name) and _SAYS_PROGRESS.search(name)))


def holds_weights(name: str) -> bool:
    return name.endswith(_WEIGHTS)


def series(path: Path) -> str:
    """The same for files that differ only in their numbers, as step_100/a.bin and step_200/a.bin do."""
    return re.sub(r"\d+", "#", str(path))
