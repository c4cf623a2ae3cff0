"""Runs tshark with the dissector and profile that a user's machine would have."""

import io
import os
import subprocess
import tempfile
import zipfile
from pathlib import Path

from trainbed.report.wireshark.kit import portable_kit

NOBODY = 65534


def tshark(capture, *arguments, kit=None):
    """The capture comes down a pipe, alone. Never as root, for whom newer versions run no Lua."""
    kit = kit or portable_kit()
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        plugins = Path(home, ".local/lib/wireshark/plugins")
        plugins.mkdir(parents=True)
        (plugins / "trainbed.lua").write_bytes(kit["trainbed.lua"])
        zipfile.ZipFile(io.BytesIO(kit["trainbed-profile.zip"])).extractall(Path(home, ".config/wireshark/profiles"))
        for path in (Path(home), *Path(home).rglob("*")):
            path.chmod(0o755)
        done = subprocess.run(
            ["tshark", "-C", "Trainbed", "-r", "-", *arguments],
            input=Path(capture).read_bytes(),
            capture_output=True,
            cwd=home,
            env={"HOME": home, "PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8"},
            **({"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}),
        )
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout.decode()


def fields(capture, *names, where="frame", kit=None):
    """A row a packet. A field that a packet has several times is joined with '|'."""
    wanted = [f"-e{name}" for name in (*names, "_ws.lua.error")]
    text = tshark(capture, "-Y", f"({where}) || _ws.lua.error", "-Tfields", "-Eaggregator=|", *wanted, kit=kit)
    rows = [line.split("\t") for line in text.splitlines()]
    assert not any(row[-1] for row in rows), "the dissector raised an error"
    return [row[:-1] for row in rows]
