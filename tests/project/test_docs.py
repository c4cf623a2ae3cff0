"""The docs' links resolve, and they cover the commands, options, Python names and variables that exist."""

import re
from urllib.parse import unquote

import pytest
from harness import ROOT
from typer.main import get_command

import trainbed
from trainbed.app import app

PAGES = {page: page.read_text() for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
MANUAL = "\n".join(PAGES.values())
PROGRAM = get_command(app)
OPTION = r"(?<![\w-])--[a-z][a-z0-9-]*"
# Trainbed's processes pass these to each other.
INTERNAL_VARIABLES = {"TRAINBED_ACCESSES", "TRAINBED_SECRET_", "TRAINBED_FORK", "TRAINBED_GUEST_SEED", "TRAINBED_LINE"}
INTERNAL_VARIABLES |= {"TRAINBED_TORCH"}


def prose(text):
    return re.sub(r"^```.*?^```", "", text, flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)$", prose(PAGES[page]), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(PAGES[page]))
    for path, _, anchor in (unquote(target).partition("#") for target in targets if "://" not in target):
        yield (page.parent / path).resolve() if path else page, anchor


def options(command):
    names = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
    return {name for name in names if name.startswith("--")}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    readme, *others = PAGES
    assert set(others) - {path for path, _ in links(readme)} == set()


@pytest.mark.parametrize("name", PROGRAM.commands)
def test_each_option_is_on_a_page_about_its_command(name):
    assert f"| `trainbed {name}" in PAGES[ROOT / "docs/commands.md"]
    about = "\n".join(text for text in PAGES.values() if f"trainbed {name}" in text)
    # One spelling of a switch is enough.
    documented = {option.replace("--no-", "--") for option in re.findall(OPTION, about)}
    assert {option.replace("--no-", "--") for option in options(PROGRAM.commands[name])} - documented == set()


def test_the_options_in_the_docs_command_lines_exist():
    lines = re.findall(r"trainbed ([a-z]+) (.*?)(?: -- |[`#|&]|$)", MANUAL.replace("\\\n", ""), re.MULTILINE)
    assert len(lines) > 100
    unknown = [
        f"{name} {option}"
        for name, rest in lines
        if name in PROGRAM.commands
        for option in re.findall(OPTION, rest)
        if option not in options(PROGRAM.commands[name])
    ]
    assert unknown == []


def test_every_public_name_is_documented():
    assert [name for name in trainbed.__all__ if not re.search(rf"(`|trainbed\.){name}\b", MANUAL)] == []


def test_the_documented_variables_are_those_that_are_read():
    folders = {*re.findall(r"^ +trainbed\S* = (\w+)$", (ROOT / "setup.cfg").read_text(), re.MULTILINE), "scripts"}
    files = [path for folder in (*folders, "vagrant") for path in (ROOT / folder).rglob("*") if path.is_file()]
    source = "\n".join(path.read_text() for path in files if path.suffix in ("", ".py", ".rb"))
    read = set(re.findall(r"TRAINBED_[A-Z_]+", source)) - INTERNAL_VARIABLES
    assert read == set(re.findall(r"TRAINBED_[A-Z_]+", MANUAL))
