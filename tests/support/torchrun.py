"""Runs scripts under plain torchrun on loopback, as the reference for what they should print."""

import socket
import subprocess
import sys

# Loading torch is most of a script's time, so the scripts take turns in the same ranks, and share one process group.
IN_TURN = """
import contextlib, os, runpy, sys
import torch.distributed as dist

dist.init_process_group("gloo")
dist.init_process_group = dist.destroy_process_group = lambda *_: None
folder, *scripts = sys.argv[1:]
for number, script in enumerate(scripts):
    sys.argv = [script]
    with open(f"{folder}/{number}.rank{dist.get_rank()}.log", "w") as log, contextlib.redirect_stdout(log):
        runpy.run_path(script, run_name="__main__")
dist.barrier()
os._exit(0)  # on a busy machine, a rank that exits in the usual way sometimes fails as it does so
"""


def losses_in(text):
    return sorted(line for line in text.splitlines() if line.startswith("rank ") and " loss " in line)


def losses_under_torchrun(scripts, ranks, folder):
    """A list for each script."""
    with socket.socket() as vacancy:
        vacancy.bind(("127.0.0.1", 0))
        port = vacancy.getsockname()[1]
    (folder / "in_turn.py").write_text(IN_TURN)
    options = ["--nproc-per-node", ranks, "--master-addr", "127.0.0.1", "--master-port", port]
    command = [sys.executable, "-m", "torch.distributed.run", *options, folder / "in_turn.py", folder, *scripts]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stderr
    logs = [folder.glob(f"{number}.rank*.log") for number in range(len(scripts))]
    return [losses_in("".join(path.read_text() for path in paths)) for paths in logs]
