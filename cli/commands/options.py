"""Arguments that several commands take."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from trainbed.core.errors import InputError

_Value = TypeVar("_Value")


def parse_option(option: str, text: str, parse: Callable[[str], _Value]) -> _Value:
    try:
        return parse(text)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None


def complete_scheme(incomplete: str) -> list[str]:
    """The last name of a list such as `dctcp,gs`."""
    from trainbed.controller.schemes import BUILT_IN, installed_schemes

    before, comma, _ = incomplete.rpartition(",")
    return [before + comma + name for name in (*BUILT_IN, *installed_schemes())]


File = Annotated[Path, typer.Argument(help="The experiment file.", metavar="FILE", show_default=False)]
SchemeOption = Annotated[
    str | None,
    typer.Option("--scheme", metavar="NAME", help="Use this scheme instead.", autocompletion=complete_scheme),
]
Seed = Annotated[int | None, typer.Option("--seed", metavar="N", help="Use this seed instead.")]
Sets = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a key, as in jobs.a.bytes=8MB.")
]
ClockOption = Annotated[
    str | None,
    typer.Option(
        "--clock", metavar="virtual|real", help="Use this clock instead.", autocompletion=lambda: ["virtual", "real"]
    ),
]
Jobs = Annotated[int | None, typer.Option("--jobs", metavar="N", help="The most runs at once; one a core.")]
Scheduler = Annotated[str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler.")]
RetryFailed = Annotated[bool, typer.Option("--retry-failed", help="Try failed runs again.")]
Warmup = Annotated[int | None, typer.Option(metavar="N", help="Iterations to leave out; 3, or fewer of a short job.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
