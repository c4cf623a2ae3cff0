"""`trainbed setup` on machines that lack things. Their programs are stand-ins, which note how they were called."""

import os
import platform
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from harness import ROOT

from trainbed.core.errors import MachineError
from trainbed.system import commands
from trainbed.testbed.guest import source
from trainbed.testbed.setup import machine, packages, preparing
from trainbed.testbed.setup.packages import FOR_KERNEL, FOR_RUNS, TOOLS

PROGRAMS = [package.provides for package in (*FOR_RUNS, *TOOLS, *FOR_KERNEL) if "/" not in package.provides]


class Machine:
    def __init__(self, folder):
        self.folder, self.log = folder, folder / "calls"
        self.log.touch()

    def add(self, name, script=""):
        (self.folder / name).write_text(f'#!/bin/sh\necho "{name} $*" >>{self.log}\n{script}\n')
        (self.folder / name).chmod(0o755)

    def remove(self, *names):
        for name in names:
            (self.folder / name).unlink()

    def calls(self):
        return [line for line in self.log.read_text().splitlines() if not line.startswith("apt-cache")]


@pytest.fixture
def ubuntu(tmp_path, monkeypatch):
    """It has every program and no guest kernel, and its apt has no kernel source. The user is not root."""
    made = Machine(tmp_path)
    for name in (*PROGRAMS, "apt-get", "apt-cache", "dpkg", "sudo", "systemctl"):
        made.add(name)
    (tmp_path / "main_Packages").touch()
    absent = replace(packages.KERNEL_SOURCE, provides=str(tmp_path / "linux.tar.xz"))
    for module, name, value in [
        (commands, "SYSTEM_PATH", str(tmp_path)),
        (packages, "SYSTEM_PATH", str(tmp_path)),
        (packages, "_APT_LISTS", tmp_path),
        (source, "PACKAGED", Path(absent.provides)),
        (preparing, "KERNEL_SOURCE", absent),
        (os, "geteuid", lambda: 1000),
        (platform, "machine", lambda: "x86_64"),
    ]:
        monkeypatch.setattr(module, name, value)
    monkeypatch.setenv("TRAINBED_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv(source.VARIABLE, raising=False)
    return made


def test_with_nothing_missing_there_is_no_sudo(ubuntu):
    preparing.install_packages(guest=True)
    assert ubuntu.calls() == []


def test_only_what_is_missing_is_installed_as_the_dry_run_said(ubuntu, capsys):
    ubuntu.remove("ovs-vswitchd", "iperf3")
    said = preparing.steps_in_words(guest=False)
    assert ubuntu.calls() == []
    ubuntu.add("sudo", f'case "$*" in *install*) /bin/cp {ubuntu.folder}/ip {ubuntu.folder}/ovs-vswitchd; esac')
    preparing.install_packages(guest=False)
    assert ubuntu.calls() == said
    assert said[1].endswith("--no-install-recommends openvswitch-switch iperf3") and "SYSTEMD_OFFLINE=1" in said[1]
    assert said[2].startswith("sudo systemctl disable")
    assert "Installing system packages: openvswitch-switch iperf3" in capsys.readouterr().err


def test_a_switch_that_the_user_installed_keeps_its_service(ubuntu):
    ubuntu.remove("ping")
    preparing.install_packages(guest=False)
    assert "iputils-ping" in ubuntu.calls()[-1] and not any("systemctl" in call for call in ubuntu.calls())


def test_the_source_comes_from_apt_if_it_can_and_else_from_debians_archive(ubuntu, monkeypatch):
    download = f"# Download Linux 6.12 from {source.ARCHIVE}"
    assert preparing.steps_in_words(guest=True) == [download, "# Build the guest kernel"]
    ubuntu.add("apt-cache", "echo '  Candidate: 6.12.1-1'")
    steps = preparing.steps_in_words(guest=True)
    assert steps[1].endswith(" linux-source-6.12") and not any("Download" in step for step in steps)
    monkeypatch.setenv(source.VARIABLE, "mine.tar.xz")
    assert preparing.steps_in_words(guest=True) == ["# Build the guest kernel"]
    with pytest.raises(MachineError, match=f"mine.tar.xz\n.*correct or unset {source.VARIABLE}"):
        machine.require(machine.examine_guest(), "run the guest")


def test_a_package_that_fresh_lists_lack_does_not_sink_the_others(ubuntu):
    ubuntu.remove("main_Packages", "tshark")
    ubuntu.add("sudo", f": >{ubuntu.folder}/main_Packages")
    preparing.install_packages(guest=True)
    assert ubuntu.calls()[-1].endswith("--no-install-recommends tshark")


@pytest.mark.parametrize("has_sudo", [True, False])
def test_without_root_a_missing_tool_is_a_note_and_a_missing_switch_an_error(ubuntu, has_sudo, capsys):
    ubuntu.add("sudo", "exit 1")
    ubuntu.remove("tshark", *([] if has_sudo else ["sudo"]))
    preparing.install_packages(guest=True)
    assert "going on without tshark" in capsys.readouterr().err
    ubuntu.remove("ovs-vswitchd")
    with pytest.raises(MachineError, match="install openvswitch-switch tshark"):
        preparing.install_packages(guest=True)


def test_another_distribution_is_told_what_to_install(ubuntu):
    ubuntu.remove("apt-get", "dpkg", "apt-cache", "mnexec", "flex")
    assert preparing.steps_in_words(guest=True)[:2] == ["# Install Mininet, for mnexec", "# Install flex, for flex"]
    with pytest.raises(MachineError, match=r"(?s)mnexec.*fix: install Mininet.*fix: install flex"):
        preparing.install_packages(guest=True)
    assert ubuntu.calls() == []


def test_a_mac_is_sent_to_vagrant(ubuntu, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    with pytest.raises(MachineError, match=r"missing: Linux\n.*vagrant up"):
        preparing.install_packages(guest=True)
    assert [finding.what for finding in machine.examine("virtual")] == ["Linux"]


@pytest.mark.parametrize(("scope", "allowed"), [(1, True), (2, False)])
def test_a_machine_that_forbids_tracing_is_named(ubuntu, scope, allowed, monkeypatch):
    (ubuntu.folder / "scope").write_text(f"{scope}\n")
    monkeypatch.setattr(machine, "_PTRACE_SCOPE", ubuntu.folder / "scope")
    assert any("ptrace_scope" in finding.fix for finding in machine.examine_guest()) != allowed


@pytest.mark.parametrize(
    ("python", "complaint"),
    [("/no/such/python3.12", "is not a Python with the venv module"), ("old", "Python 3.10.12, and Trainbed needs")],
)
def test_the_setup_script_installs_nothing_for_a_python_that_will_not_do(tmp_path, python, complaint):
    old = tmp_path / "old"
    old.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exec echo Python 3.10.12\n'
        f'exec {sys.executable} -c "import sys; sys.version_info = (3, 10, 12); $2"\n'
    )
    old.chmod(0o755)
    variables = {"PYTHON": str(tmp_path / python), "TRAINBED_VENV": str(tmp_path / "env")}
    script = ROOT / "scripts/setup"
    done = subprocess.run([script], env=os.environ | variables, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "") and complaint in done.stderr
    assert not (tmp_path / "env").exists()
