"""Reads a guest's console for why its kernel stopped, or lost a process."""

import os
import re
import signal
from collections.abc import Sequence
from pathlib import Path

from trainbed.model.plan import CongestionModule
from trainbed.testbed.supervision.module_loading import kernel_name

_PANIC = re.compile(r"Kernel panic - not syncing: (.*)")
_OWN_ACCOUNT = re.compile(r"trainbed: (the guest could not .*)")

# The guest's kernel answers each of these with a SIGSEGV, though the program did nothing wrong.
_OUT_OF_MAPPINGS = "vm.max_map_count has been reached"
_SIGNALLED = re.compile(r"child stopped with signal (\d+)")
_ODD_STATUS = re.compile(r"(?:failed to wait for SIGTRAP|expected SIGSTOP),.* status = (\w+)")
_VANISHED = re.compile(r"errno = 3$", re.M)  # ESRCH, and only SIGKILL ends a traced process unasked
_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
_PAGE = 4096


def signal_from_outside(log: Path) -> int | None:
    """Each of the guest's programs is a process of the machine, which others can kill."""
    console = _read(log)
    if found := _SIGNALLED.search(console):
        return int(found[1])
    if found := _ODD_STATUS.search(console):
        status = int(found[1], 0)
        number = os.WSTOPSIG(status) if os.WIFSTOPPED(status) else os.WTERMSIG(status)
        return number if number and number not in _FAULTS else None
    return signal.SIGKILL if _VANISHED.search(console) else None


def explain_mapping_limit(log: Path, memory: int) -> str | None:
    """Of a guest with that much memory, each page of which may be one mapping."""
    if _OUT_OF_MAPPINGS not in _read(log):
        return None
    limit = int(Path("/proc/sys/vm/max_map_count").read_text())
    enough = 1 << max(memory // _PAGE, limit).bit_length()
    return (
        f"a process of the guest needed more memory mappings than this machine's vm.max_map_count of {limit} allows. "
        f"Raise it: sudo sysctl vm.max_map_count={enough}"
    )


def explain_crash(log: Path, modules: Sequence[CongestionModule]) -> str | None:
    console = _read(log)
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


def _read(log: Path) -> str:
    return log.read_text(errors="replace") if log.exists() else ""
