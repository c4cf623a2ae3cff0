"""The manual's examples work. Each page's code blocks run in order, in a folder that holds only `examples/`.

- A block that begins with the comment `# NAME.EXT` is a file, and is written under that name.
- A `yaml` block is an experiment, or some of its top-level keys, laid over DEFAULTS. Write `yml` for other YAML.
- A `python` block is run, and so is each `trainbed` command of an `sh` block. Other programs are not.
- What needs a guest, or changes the machine, is only checked, as is a block after `<!-- not run: REASON -->`.
"""

import ast
import inspect
import json
import re
import shlex
import shutil
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import pytest
from harness import ROOT
from jsonschema import Draft7Validator
from ruamel.yaml import YAML
from typer.main import get_command
from typer.testing import CliRunner

import trainbed
from trainbed.app import app
from trainbed.experiment.config.loading import load
from trainbed.starter import schema_text

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROGRAM = get_command(app)
EDITORS_SCHEMA = Draft7Validator(json.loads(schema_text()))
DEFAULTS = {
    "topology": "{kind: star, hosts: 8}",
    "jobs": "[{name: a, kind: allreduce, hosts: [h0, h1], bytes: 1MB, iterations: 2}]",
}
NEED_NO_GUEST = {"init", "schema", "check", "predict", "plan", "profile", "cluster", "broker"}
RUN_AN_EXPERIMENT = {"run", "compare", "sweep", "shell"}
STORED_RUN = ROOT / "tests/released/0.1.0/run"

BLOCK = re.compile(r"^(?P<skip><!-- not run: .+ -->\n+)?```(?P<language>\w*)\n(?P<text>(?s:.*?))^```", re.MULTILINE)
FILE_NAME = re.compile(r"(?:#|//) ([\w-]+\.\w+)\n")
HERE_DOCUMENT = re.compile(r"^(?:cat > (\S+)|python -) <<'END'\n(.*?)^END\n", re.MULTILINE | re.DOTALL)


def invoke(*words):
    result = CliRunner().invoke(app, list(words), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def trainbed_commands(script):
    """The arguments of each `trainbed` in a shell script, also behind sudo or inside `ssh -c '...'`."""
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        words = list(takewhile(lambda word: not word.startswith("#"), lexer))
        for position, word in enumerate(words):
            if word == "trainbed":
                yield list(takewhile(lambda word: word not in ("|", "&&", "&", ";", ">"), words[position + 1 :]))
            elif position > 0 and words[position - 1] == "-c":
                yield from trainbed_commands(word)


def parsed_options(name, arguments):
    """Raises for an unknown command or option, a missing argument, or a value of the wrong type."""
    return PROGRAM.commands[name].make_context(name, list(arguments)).params


def check_experiment_of(options):
    schemes = options.get("schemes") or options["scheme"]
    for scheme in schemes.split(",") if schemes else [None]:
        load(Path(options["file"]), scheme=scheme, sets=options["sets"] or ())


def checked_calls(source):
    """The names of Trainbed's that the code calls, once each call is known to fit its signature."""
    called = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and re.fullmatch(r"trainbed\.\w+", ast.unparse(node.func)):
            keywords = dict.fromkeys(keyword.arg for keyword in node.keywords)
            inspect.signature(getattr(trainbed, node.func.attr)).bind(*node.args, **keywords)
            called.add(node.func.attr)
    return called


@dataclass
class Block:
    language: str
    text: str
    runnable: bool
    variables: dict  # shared by the Python blocks of a page

    def follow(self):
        if name := FILE_NAME.match(self.text):
            Path(name[1]).write_text(self.text)
        if self.language == "yaml":
            self.experiment()
        elif self.language == "python":
            self.python(self.text)
        elif self.language in ("sh", ""):
            self.shell()

    def experiment(self):
        missing = [key for key in DEFAULTS if not re.search(f"^{key}:", self.text, re.MULTILINE)]
        whole = self.text + "".join(f"{key}: {DEFAULTS[key]}\n" for key in missing)
        errors = EDITORS_SCHEMA.iter_errors(YAML(typ="safe", pure=True).load(whole))
        assert [f"{error.json_path}: {error.message}" for error in errors] == []
        if self.runnable:
            Path("block.yaml").write_text(whole)
            load(Path("block.yaml"))

    def python(self, source):
        needs_guest = checked_calls(source) & RUN_AN_EXPERIMENT
        if self.runnable and not needs_guest:
            exec(source, self.variables)

    def shell(self):
        for file, content in HERE_DOCUMENT.findall(self.text):
            if file:
                Path(file).write_text(content)
            else:
                self.python(content)
        for name, *arguments in trainbed_commands(HERE_DOCUMENT.sub("", self.text)):
            options = parsed_options(name, arguments)
            if self.runnable and name in NEED_NO_GUEST:
                invoke(name, *arguments)
            elif self.runnable and name in RUN_AN_EXPERIMENT:
                check_experiment_of(options)
                if name == "run" and options["out"]:
                    shutil.copytree(STORED_RUN, options["out"])  # for the later examples that read a result


def follow(page):
    variables = {"__name__": "example"}
    for match in BLOCK.finditer(page):
        try:
            Block(match["language"], match["text"], not match["skip"], variables).follow()
        except Exception as error:
            error.add_note(f"In this example:\n{match[0]}")
            raise


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_work(page):
    text = page.read_text()
    assert 2 * len(BLOCK.findall(text)) == len(re.findall("^ *```", text, re.MULTILINE)), "a block is indented"
    follow(text)


@pytest.mark.parametrize(
    ("language", "example", "complaint"),
    [
        ("yaml", "sheme: dctcp", "sheme"),
        ("yaml", "capture: [h8]", "h8"),
        ("sh", "trainbed predict missing.yaml", "missing.yaml"),
        ("sh", "true && sudo trainbed capture h0 --durration 1s | cat", "durration"),
        ("sh", "vagrant ssh -c 'trainbed run examples/demo.yaml --set jobs.nobody.bytes=1MB'", "nobody"),
        ("sh", "trainbed compare examples/demo.yaml \\\n  --schemes dctcp,tahoe", "tahoe"),
        ("python", "import trainbed\ntrainbed.run('mine.yaml', sede=2)", "sede"),
        ("python", "from trainbed import SetPriority", "SetPriority"),
    ],
)
def test_a_wrong_example_is_noticed(language, example, complaint):
    with pytest.raises(Exception) as raised:
        follow(f"```{language}\n{example}\n```\n")
    assert complaint in str(raised.value)
