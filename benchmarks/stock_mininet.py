"""One bulk flow on stock Mininet with TCLink, as its documentation builds it. Prints the goodput in bits a second.

`clocks.py` runs it as root in private namespaces:  stock_mininet.py MBIT_S DELAY BYTES ITERATIONS
"""

import os
import subprocess
import sys
import time

from mininet.link import TCLink
from mininet.net import Mininet
from mininet.node import OVSBridge

# Timed as a `bulk` job is: at the receiver, without the first iteration.
RECEIVER = """
import socket, sys, time
size, iterations = map(int, sys.argv[1:])
listener = socket.create_server(("", 5000))
print(flush=True)
peer, buffer, ends = listener.accept()[0], bytearray(size), []
for _ in range(iterations):
    assert peer.recv_into(buffer, size, socket.MSG_WAITALL) == size
    ends.append(time.monotonic())
print(8 * size * (iterations - 1) / (ends[-1] - ends[0]))
"""
SENDER = """
import socket, sys
peer, data = socket.create_connection(("10.0.0.2", 5000)), bytes(int(sys.argv[1]))
for _ in range(int(sys.argv[2])):
    peer.sendall(data)
peer.recv(1)
"""


def start_private_switch_daemons() -> None:
    for command in ("mount -t tmpfs tmpfs /run", "ip link set lo up"):
        subprocess.run(command.split(), check=True)
    os.environ.update(dict.fromkeys(("OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "TMPDIR"), "/run"))
    time.sleep(max(0.0, 11 - time.monotonic()))  # Open vSwitch starts no handlers in a machine's first ten seconds
    script = "ovsdb-tool create && unshare -m sh -c 'mount -t tmpfs tmpfs /tmp; ovsdb-server --remote=punix:db.sock"
    script += " --detach --pidfile' && ovs-vsctl --no-wait init && ovs-vswitchd --detach --pidfile"
    subprocess.run(script, shell=True, check=True, cwd="/run", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


if __name__ == "__main__":
    megabits, delay, *transfer = sys.argv[1:]
    start_private_switch_daemons()
    Mininet.inited = True  # the one departure: it would raise the machine's global sysctls
    net = Mininet(switch=OVSBridge, link=TCLink, controller=None)
    path = [net.addHost("h1"), net.addSwitch("s1"), net.addSwitch("s2"), net.addHost("h2")]
    for index in range(3):
        net.addLink(path[index], path[index + 1], bw=float(megabits), delay=delay)
    net.start()
    receiver = path[-1].popen([sys.executable, "-S", "-c", RECEIVER, *transfer])
    receiver.stdout.readline()
    path[0].popen([sys.executable, "-S", "-c", SENDER, *transfer])
    print(float(receiver.stdout.readline()))
