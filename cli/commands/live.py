"""Commands for a network that is up."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from trainbed.commands.options import File, SchemeOption, Seed, Sets, parse_option
from trainbed.core.errors import InputError, RunError
from trainbed.core.units import parse_time

NetworkOption = Annotated[
    int | None, typer.Option("--network", metavar="PID", help="Which one, if several networks are live.")
]
Wait = Annotated[str, typer.Option("--wait", metavar="TIME", help="How long to wait for a network to be started.")]


def shell(file: File, scheme: SchemeOption = None, seed: Seed = None, sets: Sets = None) -> None:
    """Bring an experiment's network up, and open Mininet's prompt on it."""
    from trainbed.experiment.config.loading import load
    from trainbed.experiment.run.shell import run_shell
    from trainbed.progress import progress_display

    loaded = load(file, scheme=scheme, seed=seed, clock="real", sets=sets or ())
    raise typer.Exit(run_shell(loaded.plan, file, progress_display))


def execute(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NODE] [COMMAND]...", help="By default among the switches, and a shell."),
    ] = None,
    network: NetworkOption = None,
    wait: Wait = "0s",
) -> None:
    """Run a command inside a live network: a shell's, or a real-clock run's."""
    from trainbed.system.sudo import sudo_user
    from trainbed.testbed.live.client import client_environment, run_session
    from trainbed.testbed.live.discovery import find_socket
    from trainbed.testbed.live.display import reachable_display
    from trainbed.testbed.live.protocol import Command

    address = find_socket(network, parse_option("--wait", wait, parse_time))
    with reachable_display(client_environment(), sudo_user()) as environment:
        ended = run_session(address, Command(tuple(words or ())), environment)
    if ended.cut_short:
        print("trainbed: the network went down before the command had ended.", file=sys.stderr)
    raise typer.Exit(1 if ended.cut_short else ended.status)


def capture(
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A host, a link such as s0:s1, or openflow.")],
    duration: Annotated[str | None, typer.Option(metavar="TIME", help="Stop after this long.")] = None,
    length: Annotated[str | None, typer.Option(metavar="SIZE", help="Of each packet; or messages, or whole.")] = None,
    limit: Annotated[str | None, typer.Option(metavar="SIZE", help="Only count the packets beyond this size.")] = None,
    network: NetworkOption = None,
    wait: Wait = "0s",
) -> None:
    """Stream a live network's packets to standard output, for `| wireshark -k -i -`."""
    from trainbed.experiment.config.schema import parse_capture_length, parse_capture_limit
    from trainbed.testbed.live.client import run_session
    from trainbed.testbed.live.discovery import find_socket
    from trainbed.testbed.live.protocol import Stream

    sizes = _parsed("--length", length, parse_capture_length), _parsed("--limit", limit, parse_capture_limit)
    stream = Stream(target, _parsed("--duration", duration, parse_time), *sizes)
    if sys.stdout.isatty():
        raise InputError(
            "packets cannot go to a terminal. Add `| wireshark -k -i -` or `> FILE.pcapng`, and give `vagrant ssh` "
            "the option --no-tty."
        )
    address = find_socket(network, parse_option("--wait", wait, parse_time))
    try:
        ended = run_session(address, stream, {})
    except BrokenPipeError:  # Wireshark was closed
        return
    if ended.cut_short and ended.status:
        raise RunError("the network went down, so the capture lacks its last packets and its closing statistics.")
    raise typer.Exit(ended.status)


def _parsed(option: str, text: str | None, parse: Callable[[str], int]) -> int | None:
    return None if text is None else parse_option(option, text, parse)


execute.__name__ = "exec"  # the command's name, which is Python's own
COMMANDS = (shell, execute, capture)
