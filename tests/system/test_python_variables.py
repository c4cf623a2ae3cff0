"""A Python as `module load` gives it keeps its LD_LIBRARY_PATH in the programs that Trainbed starts or advises."""

import os
import subprocess

import pytest
from pythons import make_module, python_of


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    return make_module(tmp_path_factory.mktemp("a module"))


def test_bytecode_is_compiled_with_it(module):
    code = "from trainbed.testbed.guest.bytecode import _python; _python('-m', 'compileall', 'a.py')"
    (module / "a.py").write_text("")
    python_of(module, "-c", code)
    assert list(module.glob("__pycache__/a.*.pyc"))


def test_the_advised_sudo_command_keeps_what_it_needs(module):
    prefix = python_of(module, "-c", "from trainbed.system.sudo import sudo_prefix; print(sudo_prefix())").stdout
    script = f'sudo() {{ env -i "$@"; }}; {prefix.strip()} bin/python -V'
    environment = os.environ | {"LD_LIBRARY_PATH": str(module / "libraries")}
    assert subprocess.run(["sh", "-c", script], cwd=module, env=environment).returncode == 0
