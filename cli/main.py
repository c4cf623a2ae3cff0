"""The `trainbed` command."""

import atexit
import gc
import signal
import sys
from typing import Annotated

import typer

from trainbed.commands import (
    brokering,
    cluster,
    live,
    machine,
    planning,
    profiling,
    reporting,
    running,
    starting,
    wireshark,
)
from trainbed.core.errors import TrainbedError
from trainbed.system.interrupts import interrupt_on

app = typer.Typer(
    help="Measure distributed training on an emulated network, with real TCP and real gloo.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        print(f"trainbed {metadata.version('trainbed')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


for group in starting, running, planning, cluster, brokering, profiling, reporting, live, wireshark, machine:
    for command in group.COMMANDS:
        # What follows the first word of `exec` belongs to the user's command, options too.
        app.command(context_settings={"allow_interspersed_args": command is not live.execute})(command)


def main() -> None:
    if sys.platform == "win32":
        print("trainbed: it needs Linux. Use WSL 2, or the VM in a checkout's vagrant/.", file=sys.stderr)
        sys.exit(2)
    # Most objects come from imports and stay, so looking through them often, or on the way out, only costs time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    interrupt_on(signal.SIGINT, signal.SIGTERM, *(() if under_nohup else (signal.SIGHUP,)))
    try:
        app(prog_name="trainbed")
    except TrainbedError as error:
        print(f"trainbed: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
