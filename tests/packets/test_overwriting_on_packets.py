"""A real run overwrites around the user's files, and lists every file that it writes."""

import shutil

from folders import add_files, contents
from harness import ROOT, job, trainbed, write_experiment

from trainbed.report.folder.manifest import remove_result

USERS = dict.fromkeys(("captures/h0-marked.pcapng", "logs/mine.log", "sources/helper.py"), b"the user's")


def test_a_run_spares_the_users_files_and_all_of_its_own_can_be_removed(tmp_path):
    out = shutil.copytree(ROOT / "tests/released/0.1.0/run", tmp_path / "out")
    add_files(out, USERS)
    work = [
        job("a", "bulk", [0, 1], bytes="100kB", iterations=2),
        job("Script", "command", [0, 1], command=["echo", "hello"], compute="1ms"),
    ]
    keys = {"topology": {"kind": "star", "hosts": 2}, "capture": ["h0", "h1:s0", "openflow"], "jobs": work}
    file = write_experiment(tmp_path / "input", "class Mine(Scheme): pass", **keys)
    done = trainbed("run", file, "--out", out, "--overwrite")
    assert (out / "captures/h1-s0.pcapng").exists() and list(out.glob("logs/Script*")), done.stderr
    assert not (out / "events.csv").exists()
    assert done.stdout.count("Capture: ") == 3 and "h0-marked" not in done.stdout

    with open(out / "captures/h0.pcapng", "ab") as capture:
        capture.write(b"a comment")
    remove_result(out)
    left = {name for name, content in contents(out).items() if content is not False}
    assert left == {*USERS, "captures/h0.pcapng", ".trainbed-files"}
