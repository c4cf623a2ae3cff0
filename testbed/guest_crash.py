"""Reads a guest's console for why its kernel stopped."""

import re
from collections.abc import Sequence
from pathlib import Path

from trainbed.model.plan import CongestionModule
from trainbed.testbed.module_build import kernel_name

_PANIC = re.compile(r"Kernel panic - not syncing: (.*)")
_OWN_ACCOUNT = re.compile(r"trainbed: (the guest could not .*)")


def explain_crash(log: Path, modules: Sequence[CongestionModule]) -> str | None:
    console = log.read_text(errors="replace") if log.exists() else ""
    if not (panic := _PANIC.search(console)):
        return None
    if account := _OWN_ACCOUNT.search(console):
        return f"{account[1].strip()}."
    if "memory" in panic[1].lower():
        return f"the guest's memory ran out ({panic[1].strip()}). See logs/{log.name}."
    crash = f"the guest's kernel crashed ({panic[1].strip()})"
    if not modules:
        return f"{crash}. That is a fault of Trainbed's, and its call trace is in logs/{log.name}."
    for module in modules:
        if frame := re.search(rf"(\w+)[.\w]*\+0x\w+/0x\w+ \[{kernel_name(module)}\]", console):
            return f"{crash} in {frame[1]} of {module.file}. The call trace is in logs/{log.name}."
    files = " or ".join(str(module.file) for module in modules)
    return f"{crash} with {files} loaded. Look there for a bad pointer or a division by zero, and see logs/{log.name}."
