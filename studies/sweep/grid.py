"""The grid, as the user writes it."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from trainbed.core.errors import InputError

MAX_POINTS = 10_000
_TOKEN = re.compile(r"""(?<![^\s\[{,:])(?:"(?:[^"\\]|\\.)*"|'(?:[^']|'')*')|.""", re.DOTALL)


@dataclass(frozen=True)
class Cell:
    values: Mapping[str, str]
    scheme: str | None
    seed: int | None

    @property
    def label(self) -> str:
        parts = {**self.values, "scheme": self.scheme, "seed": self.seed}
        return " ".join(f"{key}={value}" for key, value in parts.items() if value is not None)


@dataclass(frozen=True)
class Grid:
    """Values are YAML text, as `--set` takes them. Without schemes or seeds, the file's own are used."""

    vary: Mapping[str, Sequence[str]] = field(default_factory=dict)
    schemes: Sequence[str] = ()
    seeds: Sequence[int] = ()

    def __post_init__(self) -> None:
        for key, values in self.vary.items():
            if key in ("scheme", "seed"):
                raise InputError(f"--vary {key}: use --{key}s for that.")
            if not values or not all(values):
                raise InputError(f"--vary {key}: a value is empty. Remove it, or write null for the default.")
        size = math.prod(len(axis) or 1 for axis in (*self.vary.values(), self.schemes, self.seeds))
        if size > MAX_POINTS:
            raise InputError(f"the grid has {size} points. Use at most {MAX_POINTS} in one sweep.")

    def cells(self) -> Iterator[Cell]:
        schemes: Sequence[str | None] = self.schemes or (None,)
        seeds: Sequence[int | None] = self.seeds or (None,)
        for values, scheme, seed in itertools.product(itertools.product(*self.vary.values()), schemes, seeds):
            yield Cell(dict(zip(self.vary, values, strict=True)), scheme, seed)


def parse_grid(
    vary: Sequence[str], schemes: str | None, seeds: str | None, scheme: str | None = None, seed: int | None = None
) -> Grid:
    for name, many, one in (("scheme", schemes, scheme), ("seed", seeds, seed)):
        if many is not None and one is not None:
            raise InputError(f"--{name} and --{name}s are both given. Keep one of the two.")
    axes: dict[str, list[str]] = {}
    for text in vary:
        key, equals, values = (part.strip() for part in text.partition("="))
        if not key or not equals:
            raise InputError(f"--vary {text}: write KEY=VALUE,VALUE, as in --vary jobs.a.bytes=1MB,8MB.")
        if key in axes:
            raise InputError(f"--vary {key} is given twice. List all its values in one.")
        axes[key] = split_values(values)
    return Grid(
        axes,
        parse_schemes(schemes) if schemes is not None else [] if scheme is None else [scheme],
        parse_seeds(seeds) if seeds is not None else [] if seed is None else [seed],
    )


def split_values(text: str) -> list[str]:
    """At the commas that are outside brackets and quotes."""
    values, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and depth == 0:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values]


def parse_schemes(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(names):
        raise InputError(f"--schemes {text}: a name is empty. Write them as in --schemes dctcp,cubic.")
    return names


def parse_seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,19})\s*(?:-\s*([0-9]{1,19})\s*)?", part)
        if not match or (first := int(match[1])) > (last := int(match[2] or first)):
            raise InputError(f"--seeds {text}: write whole numbers and rising ranges, as in --seeds 1-5,9.")
        if len(seeds) + last - first >= MAX_POINTS:
            raise InputError(f"--seeds {text}: that is too many. Use at most {MAX_POINTS} points in one sweep.")
        seeds += range(first, last + 1)
    return seeds
