"""What scripts/check-dependencies relies on, and the commands' first words under any typer in the range."""

import configparser
import re
import tomllib

import pytest
from harness import ROOT
from typer.main import get_command
from typer.testing import CliRunner

from trainbed.app import app

COMMANDS = get_command(app).commands


def requirements():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", encoding="utf-8")
    lists = setup["options"]["install_requires"], *setup["options.extras_require"].values()
    return [line for lines in lists for line in lines.splitlines() if line]


def test_every_requirement_begins_with_the_floor_that_is_tried():
    assert [line for line in requirements() if not re.match(r"[a-z0-9.-]+(\[.*\])?[>=]=\d", line)] == []


def test_the_build_has_the_floors_that_are_tried():
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]
    assert set(build["requires"]) <= set(requirements())


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_lists_its_options(name):
    done = CliRunner().invoke(app, [name, "--help"])
    options = [option for parameter in COMMANDS[name].params for option in parameter.opts if option.startswith("--")]
    assert done.exit_code == 0 and all(option in done.output for option in options), done.output


def test_a_missing_argument_is_named():
    done = CliRunner().invoke(app, ["run"])
    assert done.exit_code == 2 and "Missing argument 'FILE'" in done.output
