"""Links to the manual resolve, and it covers the commands, options, keys, Python names and variables that exist."""

import json
import re
from urllib.parse import unquote

import pytest
from harness import ROOT
from typer.main import get_command

import trainbed
from trainbed.app import app
from trainbed.starter import schema_text

PAGES = {page: page.read_text() for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
MANUAL = "\n".join(PAGES.values())
REFERENCE = PAGES[ROOT / "docs/reference.md"]
PROGRAM = get_command(app)
OPTION = r"(?<![\w-])--[a-z][a-z0-9-]*"
COMMON_OPTIONS = {"--json", "--scheme", "--seed", "--set"}  # the reference describes them below its table
TEXT_SUFFIXES = ("", ".py", ".rb", ".c", ".js", ".lua", ".patch", ".yaml")
# Trainbed's processes pass these to each other.
INTERNAL_VARIABLES = {
    "TRAINBED_ACCESSES",
    "TRAINBED_SECRET_",
    "TRAINBED_FORK",
    "TRAINBED_GUEST_SEED",
    "TRAINBED_CHANNEL",
}
INTERNAL_VARIABLES |= {"TRAINBED_TORCH"}


def source_files(*other_folders):
    """Every text file of the packages, and of those folders."""
    packages = [path.parent.name for path in ROOT.glob("*/__init__.py")]
    files = (path for folder in (*packages, *other_folders) for path in (ROOT / folder).rglob("*") if path.is_file())
    return {path: path.read_text() for path in files if path.suffix in TEXT_SUFFIXES and ".vagrant" not in path.parts}


def prose(text):
    return re.sub(r"^```.*?^```", "", text, flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(path, anchor):
    return path.exists() and (not anchor or anchor in anchors(path))


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(page.read_text()))
    for path, _, anchor in (unquote(target).partition("#") for target in targets if "://" not in target):
        yield (page.parent / path).resolve() if path else page, anchor


def options(command):
    names = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
    return {name for name in names if name.startswith("--")}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_resolves(page):
    assert [f"{path.name}#{anchor}" for path, anchor in links(page) if not resolves(path, anchor)] == []


def test_every_page_that_the_source_mentions_exists():
    mentions = [
        (str(file.relative_to(ROOT)), page, anchor)
        for file, text in source_files("scripts", "examples", "vagrant", "benchmarks").items()
        for page, anchor in re.findall(r"(docs/[\w-]+\.md)(?:#([\w-]+))?", text)
    ]
    assert mentions
    assert [(file, page, anchor) for file, page, anchor in mentions if not resolves(ROOT / page, anchor)] == []


def test_the_readme_leads_to_every_page():
    readme, *others = PAGES
    assert set(others) - {path for path, _ in links(readme)} == set()


@pytest.mark.parametrize("name", PROGRAM.commands)
def test_the_reference_lists_each_option_beside_its_command(name):
    rows = " ".join(re.findall(rf"^\| `trainbed {name}\b.*", REFERENCE, re.MULTILINE))
    assert rows
    # One spelling of a switch is enough.
    listed = {option.replace("--no-", "--") for option in re.findall(OPTION, rows)}
    offered = {option.replace("--no-", "--") for option in options(PROGRAM.commands[name])}
    assert listed == offered - COMMON_OPTIONS


def test_the_options_in_the_docs_command_lines_exist():
    lines = re.findall(r"trainbed ([a-z]+) (.*?)(?: -- |[`#|&]|$)", MANUAL.replace("\\\n", ""), re.MULTILINE)
    assert len(lines) > 50
    unknown = [
        f"{name} {option}"
        for name, rest in lines
        if name in PROGRAM.commands
        for option in re.findall(OPTION, rest)
        if option not in options(PROGRAM.commands[name])
    ]
    assert unknown == []


def test_every_key_of_the_experiment_file_is_documented():
    schema = json.loads(schema_text())
    keys = {key for section in (schema, *schema["definitions"].values()) for key in section["properties"]}
    code = " ".join(re.findall("`[^`]+`", MANUAL.replace("```", "`")))
    assert keys - set(re.findall(r"\w+", code)) == set()


def test_every_public_name_is_documented():
    assert [name for name in trainbed.__all__ if not re.search(rf"(`|trainbed\.){name}\b", MANUAL)] == []


def test_the_documented_variables_are_those_that_are_read():
    source = "\n".join(source_files("scripts", "vagrant").values())
    read = set(re.findall(r"TRAINBED_[A-Z_]+", source)) - INTERNAL_VARIABLES
    assert read == set(re.findall(r"TRAINBED_[A-Z_]+", MANUAL))
