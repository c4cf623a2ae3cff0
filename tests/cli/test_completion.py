"""Tab completion, typed into real shells."""

import os
import pty
import select
import shlex
import shutil
import subprocess

import pytest
from harness import TRAINBED, forked_trainbed

# What is typed before a tab, and the word that it becomes.
CASES = {
    "cal": "calibrate",
    "run mine.yaml --over": "--overwrite",
    "run mine.yaml --scheme cas": "cassini",
    "run mine.yaml --clock vi": "virtual",
    "init x.yaml --example cro": "cross-dc",
    "run an-exp": "an-experiment.yaml",
}
START = {
    "bash": (["--norc", "-i"], 'eval "$(trainbed --show-completion)"'),
    "zsh": (["-f", "-i"], 'autoload -U compinit; compinit -u -D; eval "$(trainbed --show-completion)"'),
}


@pytest.fixture
def options(tmp_path):
    (tmp_path / "an-experiment.yaml").touch()
    # --show-completion looks for the shell among its parents, so only the completions themselves can be forked.
    command = tmp_path / "bin/trainbed"
    command.parent.mkdir()
    forked = f'[ -z "$_TRAINBED_COMPLETE" ] || exec {shlex.join(forked_trainbed())} "$@"'
    command.write_text(f'#!/bin/sh\n{forked}\nexec {shlex.quote(TRAINBED)} "$@"\n')
    command.chmod(0o755)
    path = f"{command.parent}:{os.environ['PATH']}"
    return {"cwd": tmp_path, "env": {"PATH": path, "HOME": str(tmp_path), "TERM": "dumb", "LANG": "C.UTF-8"}}


def program(shell):
    return shutil.which(shell) or pytest.skip(f"{shell} is not installed")


def enter(terminal, line):
    """Returns at the prompt after the line has run: before that, the terminal would edit the keys itself."""
    os.write(terminal, f"{line}; echo done$((1+1))\n".encode())
    seen = b""
    while b"ready2" not in seen.partition(b"done2")[2]:
        assert select.select([terminal], [], [], 120)[0], seen
        seen += os.read(terminal, 4096)


@pytest.mark.parametrize("shell", START)
def test_a_tab_completes_the_line(shell, options, tmp_path):
    flags, start = START[shell]
    command = ["setsid", "--ctty", program(shell), *flags]
    terminal, inside = pty.openpty()
    with subprocess.Popen(command, stdin=inside, stdout=inside, stderr=inside, **options) as process:
        try:
            enter(terminal, f"""{start}; note() {{ echo "${{@: -1}}" >>words; }}; PS1=ready$((1+1))""")
            for typed in CASES:
                # Ctrl-A and Ctrl-E, to hand the completed line to `note` and not run it.
                enter(terminal, f"trainbed {typed}\t\x01note \x05")
        finally:
            process.kill()
            os.close(terminal)
            os.close(inside)
    assert (tmp_path / "words").read_text().split() == list(CASES.values())


def test_fish_completes_the_line(options):
    script = "trainbed --show-completion | source; " + "; ".join(f"complete -C 'trainbed {typed}'" for typed in CASES)
    done = subprocess.run([program("fish"), "--no-config", "-c", script], capture_output=True, text=True, **options)
    assert [line.split("\t")[0] for line in done.stdout.splitlines()] == list(CASES.values()), done.stderr
