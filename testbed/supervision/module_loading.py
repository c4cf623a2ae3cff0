"""Loads congestion controls into the running kernel: a guest's for good, or the machine's for one run."""

import errno
import fcntl
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TextIO

from trainbed.core.errors import InputError, MachineError, expect
from trainbed.core.findings import note
from trainbed.core.progress import Progress
from trainbed.model.plan import CongestionModule
from trainbed.system import libc
from trainbed.system.directories import state_directory
from trainbed.testbed.workspace import Outcome

Images = Mapping[str, bytes]  # the .ko file of each congestion control, by its name

_PREFIX = "trainbed_"  # it tells what a run loaded from what the machine's owner did
_LOADED = Path("/sys/module")
_AVAILABLE = Path("/proc/sys/net/ipv4/tcp_available_congestion_control")
_UNLOAD_PATIENCE_S = 20  # the sockets of a run that was cut short outlive it for a while
_BOOLEANS = {"N": "0", "Y": "1"}
_UNSIGNED = "it takes signed modules only. Turn off Secure Boot and module.sig_enforce, or use --clock virtual."
_REFUSALS = {
    errno.EKEYREJECTED: _UNSIGNED,
    errno.ENOKEY: _UNSIGNED,
    errno.EPERM: "it is locked down, by Secure Boot or kernel.modules_disabled. Lift that, or use --clock virtual.",
    errno.ENOSYS: "it was built without modules. Boot a distribution's stock kernel, or use --clock virtual.",
    errno.ENOEXEC: "the headers are those of another kernel. Install the running kernel's, or reboot into theirs.",
}


def kernel_name(module: CongestionModule) -> str:
    """As lsmod shows it."""
    return _PREFIX + module.name


def load_module(module: CongestionModule, image: bytes) -> None:
    if module.name in _AVAILABLE.read_text().split():
        raise MachineError(
            f"the kernel already has a congestion control called '{module.name}', which may not be {module.file}. "
            "Remove that module with rmmod, or change the file's `.name`."
        )
    settings = " ".join(f"{name}={value}" for name, value in module.parameters.items())
    try:
        libc.load_module(image, settings)
    except OSError as error:
        if error.errno in _REFUSALS:
            raise MachineError(f"the kernel refused {module.file.name}: {_REFUSALS[error.errno]}") from None
        given = f" Its parameters were {settings}." if settings else ""
        raise InputError(
            f"{module.file} did not load ({error.strerror}). It needs `ssthresh`, `undo_cwnd`, and `cong_avoid` or "
            f"`cong_control`, and its `module_init` must return 0.{given}"
        ) from None
    _confirm(module)


def _confirm(module: CongestionModule) -> None:
    if module.name not in _AVAILABLE.read_text().split():
        raise InputError(
            f"{module.file} did not register '{module.name}'. Call tcp_register_congestion_control in `module_init`."
        )
    for name, value in module.parameters.items():
        try:
            found = (_LOADED / kernel_name(module) / "parameters" / name).read_text().strip()
        except OSError:  # the kernel ignores a parameter that it does not know
            raise InputError(
                f"{module.file} has no parameter '{name}' to read back. Add `module_param({name}, int, 0444);`."
            ) from None
        expect(f"parameter '{name}' of {module.file.name}", str(value), _BOOLEANS.get(found, found))


@contextmanager
def loaded_into_machine(
    modules: Sequence[CongestionModule], images: Images, outcome: Outcome, progress: Progress
) -> Iterator[None]:
    """A module serves the whole machine, so runs that need the same name take turns."""
    with ExitStack() as stack:
        for module in sorted(modules, key=lambda module: module.name):  # one order, so that no two runs deadlock
            name = kernel_name(module)
            lock = stack.enter_context(_lock_file(module.name))
            progress(f"Waiting for any other run that uses {module.name}", None)
            fcntl.flock(lock, fcntl.LOCK_EX)
            if problem := _unload(name):
                raise MachineError(f"an earlier run left {name} loaded, and {problem}")
            stack.callback(_unload_or_note, name, outcome)
            load_module(module, images[module.name])
        yield


def unload_abandoned() -> list[str]:
    """The modules that killed runs left in the machine's kernel. Returns their names."""
    if os.geteuid() != 0:
        return []
    unloaded = []
    for path in sorted(_LOADED.glob(f"{_PREFIX}*")):
        with _lock_file(path.name.removeprefix(_PREFIX)) as lock, suppress(BlockingIOError):  # a live run has it
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if problem := _unload(path.name):
                raise MachineError(f"an earlier run left {path.name} loaded, and {problem}")
            unloaded.append(path.name)
    return unloaded


def _lock_file(name: str) -> TextIO:
    return open(state_directory() / f"module-{name}", "w")


def _unload_or_note(name: str, outcome: Outcome) -> None:
    if problem := _unload(name):
        outcome.findings.append(note("module-left", f"The module {name} is still loaded: {problem}"))


def _unload(name: str) -> str | None:
    """Returns what stood in the way, if anything did."""
    deadline = time.monotonic() + _UNLOAD_PATIENCE_S
    while (_LOADED / name).exists():
        try:
            libc.unload_module(name)
        except OSError as error:
            if error.errno != errno.EWOULDBLOCK:
                return f"the kernel cannot unload it ({os.strerror(error.errno or 0)}). Reboot."
            if time.monotonic() > deadline:
                return f"sockets still use it. Once they have closed, run: sudo rmmod {name}"
            time.sleep(0.1)
    return None
