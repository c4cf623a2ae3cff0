"""The `trainbed` process: its signals, and how it ends."""

import atexit
import gc
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from trainbed.core.errors import TrainbedError, is_out_of_space
from trainbed.system.interrupts import interrupt_on, stop_cause, stop_interrupting

_TYPER_INTERRUPTED = 130


def run_command_line() -> None:
    """Call it with the signals that stop a command blocked."""
    # Most objects come from imports and stay, so looking through them often, or on the way out, only costs time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        try:
            _run_app()
        finally:
            stop_interrupting()
    except TrainbedError as error:
        _fail(str(error), error.exit_status)
    except BaseException as error:
        # An interrupted import can surface as any error.
        cause = stop_cause()
        if cause and not (isinstance(error, SystemExit) and error.code != _TYPER_INTERRUPTED):
            _fail(f"stopped by {cause}.", 1)
        if isinstance(error, OSError) and is_out_of_space(error):
            with suppress(OSError):
                sys.stdout.close()  # or Python would try again to write what is left
            _fail(f"cannot write {error.filename or 'its output'}: {error.strerror}. Free some space.", 1)
        raise


def _run_app() -> None:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    interrupt_on(signal.SIGINT, signal.SIGTERM, *(() if under_nohup else (signal.SIGHUP,)))
    from trainbed.app import app

    # Only now, because an import can swallow the exception.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
    try:
        app(prog_name="trainbed")
    finally:
        with suppress(BrokenPipeError):
            print(end="", flush=True)  # or a full disk would show only as Python exits, and not in our words


def _fail(message: str, status: int) -> NoReturn:
    with suppress(OSError):
        print(f"trainbed: {message}", file=sys.stderr)
    sys.exit(status)
