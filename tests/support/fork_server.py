"""Runs `trainbed` commands in forks of a process that has already imported the package.

Imports are most of a short command's time. fork_client.py stands in for the command: it hands over its arguments,
folder, variables and streams, and ends as the command ended.
"""

import atexit
import gc
import importlib
import marshal
import os
import pkgutil
import select
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from trainbed.system.libc import pidfd_open

PACKAGES = ("views", "experiment", "report", "studies", "controller.schemes")
# Few commands need these. They are slow to import, or they change the process that imports them.
LEFT_OUT = {"torch", "distributed", "dask", "scapy", "mininet", "os_ken", "scipy", "matplotlib", "vl_convert"}


class LeftOut(Exception):
    pass


class Refuser:
    @staticmethod
    def find_spec(name, path, target=None):
        if name in LEFT_OUT:
            raise LeftOut


def import_below(name):
    with suppress(LeftOut):
        module = importlib.import_module(name)
        for inner in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}."):
            import_below(inner.name)


def import_ahead():
    gc.disable()
    sys.meta_path.insert(0, Refuser)
    for name in ("app", "progress", *PACKAGES):
        import_below(f"trainbed.{name}")
    sys.meta_path.remove(Refuser)
    from trainbed.experiment.config.loading import load

    load(Path(__file__).parents[2] / "examples/starter.yaml")  # pydantic builds its validators at their first use
    gc.freeze()
    gc.enable()


def reap_children():
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def accept_in_child(listener):
    """Returns only in a child, with one client's connection. The server ends when its standard input does."""
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        reap_children()
        connection, _ = listener.accept()
        if not os.fork():
            listener.close()
            return connection
        connection.close()
    os._exit(0)


def report_ending(pid, connection):
    is_abandoned = connection in select.select([connection, pidfd_open(pid)], [], [])[0]
    if is_abandoned:
        os.kill(pid, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(OSError):
        connection.sendall(str(code).encode())
    os._exit(0)


def take_clients_place(connection):
    """Returns only in a further child, which has all that the client was started with."""
    _, streams, _, _ = socket.recv_fds(connection, 1, 3)
    with connection.makefile("rb") as request:
        arguments, folder, variables = marshal.load(request)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if pid := os.fork():
        report_ending(pid, connection)
    connection.close()
    os.chdir(folder)
    os.environb.clear()
    os.environb.update(variables)
    tempfile.tempdir = None
    sys.argv = arguments


def fork_for_each_client():
    """For a program that `harness.start_fork_server` started. What follows the call runs once for each client."""
    take_clients_place(accept_in_child(socket.socket(fileno=int(sys.argv[1]))))


def leave_at_once(statuses):
    """Python's taking apart of every module would take longer than most commands."""
    for status in statuses:
        sys.stdout.flush()
        os._exit(status)


def serve_trainbed():
    statuses = []
    atexit.register(leave_at_once, statuses)  # the first to be registered is the last to run
    import_ahead()
    fork_for_each_client()
    from trainbed.main import main

    try:
        main()
    except SystemExit as ending:
        if isinstance(ending.code, int):
            statuses.append(ending.code)
        raise


if __name__ == "__main__":
    serve_trainbed()
