"""Runs a script under plain torchrun on loopback, as the reference for what it should print."""

import socket
import subprocess
import sys


def losses_in(text):
    return sorted(line for line in text.splitlines() if line.startswith("rank ") and " loss " in line)


def losses_under_torchrun(script, ranks, logs, *arguments):
    with socket.socket() as vacancy:
        vacancy.bind(("127.0.0.1", 0))
        port = vacancy.getsockname()[1]
    options = ["--nproc-per-node", ranks, "--master-addr", "127.0.0.1", "--master-port", port]
    command = [sys.executable, "-m", "torch.distributed.run", *options, "--log-dir", logs, "--redirects", "1", script]
    subprocess.run([*map(str, command), *arguments], check=True, capture_output=True, timeout=500)
    return losses_in("".join(path.read_text() for path in logs.rglob("stdout.log")))
