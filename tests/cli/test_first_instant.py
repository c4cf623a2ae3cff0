"""Ctrl-C as a command begins or ends."""

import signal
import subprocess
import sys

import pytest

# Each presses Ctrl-C at an exact moment, and then starts the command as its script does.
AT_IMPORT = """
def press(event, details):
    if event == "import" and details[0] == {!r}:
        os.kill(os.getpid(), 2)
sys.addaudithook(press)
"""
AT_EXIT = "import atexit; atexit.register(lambda: (os.kill(os.getpid(), 2), sum(range(9))))"
IN_DESTRUCTOR = """
class Pressing:
    def __del__(self):
        os.kill(os.getpid(), 2)
        sum(range(9))
sys.addaudithook(lambda event, details: event == "open" and str(details[0]).endswith("METADATA") and Pressing())
"""


def python(code, *arguments):
    def allow_ctrl_c():  # a shell starts its background jobs with SIGINT ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, preexec_fn=allow_ctrl_c)


def version_after(preparation):
    return python(f"import os, sys\n{preparation}\nfrom trainbed.main import main\nmain()", "--version")


@pytest.mark.parametrize("module", ["trainbed.core.errors", "trainbed.system.interrupts", "typer"])
def test_ctrl_c_during_an_import_stops_the_command_in_one_line(module):
    done = version_after(AT_IMPORT.format(module))
    assert (done.returncode, done.stdout, done.stderr) == (1, "", "trainbed: stopped by Ctrl-C.\n")


@pytest.mark.parametrize("moment", [AT_EXIT, IN_DESTRUCTOR], ids=["at exit", "in a destructor"])
def test_ctrl_c_that_nothing_can_catch_prints_no_traceback(moment):
    done = version_after(moment)
    assert done.stdout.startswith("trainbed ") and done.stderr == ""


def test_nothing_else_is_imported_before_ctrl_c_is_handled():
    done = python("import sys; before = set(sys.modules); import trainbed.main; print(*set(sys.modules) - before)")
    assert sorted(name for name in done.stdout.split() if "trainbed" in name or name in sys.stdlib_module_names) == [
        "trainbed",
        "trainbed.main",
    ]


def test_importing_trainbed_leaves_a_programs_signals_alone():
    state = "print([signal.getsignal(n) for n in (1, 2, 15)], signal.pthread_sigmask(0, []), sys.unraisablehook)"
    done = python(f"import signal, sys; {state}; import trainbed.main; from trainbed import run, sweep; {state}")
    before, after = done.stdout.splitlines()
    assert before == after
