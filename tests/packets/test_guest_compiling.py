"""Compiling for the guest: its kernel with the real gcc, and the bytecode that it cannot write itself."""

import functools
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

from trainbed.core.errors import MachineError
from trainbed.core.progress import no_progress
from trainbed.testbed.guest import bytecode, kernel
from trainbed.testbed.guest.compiling import MAKEFILE
from trainbed.testbed.setup import machine


@pytest.mark.parametrize("condition", ["always(0)", "always(1)"])
def test_a_call_that_only_full_optimisation_removes_does_not_stop_the_build(tmp_path, condition):
    program = "void bug(void); static int always(int value) { return value; }"
    (tmp_path / "linux.c").write_text(f"{program} int main(void) {{ if ({condition}) bug(); }}")
    (tmp_path / "Makefile").write_text("LEVEL ?= -O2\nlinux: ; gcc $(LEVEL) -o linux linux.c\n")
    (tmp_path / MAKEFILE).write_text("LEVEL := -O0\n")
    build = functools.partial(kernel._compile, ["make", "linux"], tmp_path, tmp_path / "log", no_progress)
    if condition == "always(1)":
        with pytest.raises(MachineError):
            build()
    else:
        build()
    assert (tmp_path / "linux").exists() == (condition == "always(0)")


def test_the_guests_code_is_compiled_even_if_this_python_writes_no_bytecode(monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    compiled = Path(importlib.util.cache_from_source(machine.__file__))
    compiled.unlink(missing_ok=True)
    bytecode.compile_for_guest(no_progress)
    assert compiled.exists()


def test_what_an_optimiser_imports_is_compiled_too():
    bytecode.compile_for_guest(no_progress)
    step = "import torch; torch.optim.SGD([torch.ones(1, requires_grad=True)]).step()"
    log = subprocess.run([sys.executable, "-Bv", "-c", step], capture_output=True, text=True, check=True).stderr
    loaded = [line for line in log.splitlines() if line.startswith("# code object from")]
    from_source = [line for line in loaded if line.endswith(".py")]
    assert len(loaded) > 1000 and len(from_source) < len(loaded) / 100, from_source
