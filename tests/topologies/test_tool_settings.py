"""A setting in a Mininet, containerlab or HPCC file that bears on timing is honoured, or the file is refused.

The right values follow from the tools' manuals: tc's units, netem's limit of 1000 packets, and each tool's MTU.
"""

import sys
import textwrap

import pytest
from harness import write_experiment
from network_files import cables, ping, read, reloaded

from trainbed.core.errors import InputError
from trainbed.experiment.config.loading import load
from trainbed.experiment.config.topology_files import own_names
from trainbed.report.folder.settings import as_yaml

FRAME = 1514
HEAD = """\
from functools import partial
from mininet.link import Intf, Link, TCIntf, TCLink
from mininet.net import Mininet
from mininet.node import CPULimitedHost, Node
from mininet.topo import Topo
from mininet.util import custom
"""
SLOW_LINK = """
class Slow(TCLink):
    def __init__(self, *nodes, **options):
        super().__init__(*nodes, **{"bw": 3, **options})
"""


def star(options="", before="", after="", host=""):
    """The first link is on line 11, if nothing comes before."""
    topo = f"""
        class Star(Topo):
            def build(self):
                self.addSwitch("s1")
                self.addLink(self.addHost("h1", {host}), "s1", {options})
                self.addLink(self.addHost("h2"), "s1", {options})
        """
    return HEAD + before + textwrap.dedent(topo) + after


def main(*lines):
    return "def main():\n" + "".join(f"    {line}\n" for line in lines) + "if __name__ == '__main__':\n    main()\n"


def assert_every_link_has(loaded, wanted):
    for _, link in cables(loaded):
        assert {key: getattr(link, key) for key in wanted} == wanted


def counts(loaded):
    network = loaded.plan.network
    return len(network.hosts), len(network.switches), len(network.links)


BOTH_ENDS = "params1={'bw': 4, 'delay': '7ms'}, params2={'bw': 4, 'delay': 7000}"


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (star(), {"mtu": 1500, "packet_limit": None}),
        (star("bw=0.5"), {"rate": 500_000, "packet_limit": 1000, "buffer": 1000 * FRAME}),
        (star("bw=0.1, max_queue_size=12"), {"rate": 100_000, "packet_limit": 12, "buffer": 12 * FRAME}),
        (star("delay='0.25s', loss=0.5"), {"delay": 250e6, "loss": 0.005, "packet_limit": 1000}),
        (star(f"cls1=TCIntf, cls2=TCIntf, {BOTH_ENDS}"), {"rate": 4e6, "delay": 7e6}),
        (star(f"bw=9, {BOTH_ENDS}"), {"rate": 9e6, "delay": 7e6}),
        (star("bw=9, cls=Link, intf=TCIntf"), {"rate": 9e6}),
        (star("bw=9, use_hfsc=True"), {"rate": 9e6, "packet_limit": 1000}),
        (star("bw=8, use_tbf=True, latency_ms=50"), {"rate": 8e6, "buffer": 50_000 + 15_000, "packet_limit": None}),
        (star("bw=8, use_tbf=True, delay='1ms'"), {"rate": 8e6, "packet_limit": 1000}),
        (star("bw=100, enable_ecn=True"), {"ecn": 30_000, "buffer": 10**6}),
        (star("bw=100, enable_ecn=True, max_queue_size=425"), {"ecn": 30_000, "packet_limit": 425}),
        (star("bw=10, max_queue_size=5, ifconfig='mtu 4000'"), {"mtu": 4000, "buffer": 5 * 4014}),
        (star("bw=40000"), {"rate": 40e9}),
        (star("cls=Slow", before=SLOW_LINK), {"rate": 3e6}),
        (star("cls=partial(TCLink, delay='2ms'), bw=6"), {"rate": 6e6, "delay": 2e6}),
        (star(after=main("Mininet(Star(), link=custom(TCLink, bw=2))")), {"rate": 2e6}),
        (star(after=main("Mininet(Star(), intf=custom(TCIntf, bw=2))")), {"rate": 2e6}),
        (star("bw=5", after=main("slow = partial(TCLink, delay='3ms')", "Mininet(Star(), link=slow)")), {"delay": 3e6}),
    ],
    ids=lambda value: "" if isinstance(value, str) else ",".join(value),
)
def test_a_mininet_link_is_what_mininet_would_make(text, wanted, tmp_path):
    loaded = read(tmp_path, "t.py:Star", text)
    assert_every_link_has(loaded, wanted)
    again = reloaded(loaded, tmp_path)
    assert (again.plan.network, again.notes) == (loaded.plan.network, loaded.notes)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (
            star("params1={'bw': 10}, params2={'bw': 1}"),
            ":11: the rate is 10Mbit/s at one end and 1Mbit/s at the other",
        ),
        (star("params2={'delay': '5ms'}"), ":11: the delay is not set at one end and 5ms"),
        (star("bw=10, speedup=100"), ":11: the rate is 10Mbit/s at one end and 100Mbit/s"),
        (star("bw=10, cls=Link"), ":11: Mininet would ignore `bw`"),
        (star("jitter='1ms'"), ":11: Mininet would ignore `jitter`"),
        (star("bw=10, enable_red=True"), ":11: .* drop only when full"),
        (star("bw=10, delay='5 minutes'"), ":11: .* nothing like 'minutes'"),
        (star("bw=10, delay='5ms 1ms distribution pareto'"), ":11: .* nothing like 'distribution'"),
        (star("bw='fast'"), ":11: making this link raised TypeError"),
        (star("bw=0.001"), ":11: rate: '1kbit/s' is out of range"),
        (star("bw=1, max_queue_size=0"), ":11: buffer: '0 packets' is out of range"),
        (star(host="cls=CPULimitedHost, cpu=0.25"), ":11: a host is held to part of a core"),
        (star(after=main("Mininet(Star(), host=custom(CPULimitedHost, cpu=0.1))")), ":14: a host is held"),
        (star("bw=10", after=main("Mininet(Star(), link=Link)")), ":11: Mininet would ignore `bw`"),
        (star(after=main("Mininet(Star(), link=choose())")), ":14: what `link=choose..` stands for"),
        (star(after=main("h.cmd(f'tc qdisc add dev {name} root netem delay 9ms')")), ":14: .* changes a link"),
        (star(after=main("h.intf().ifconfig('mtu', 9000)")), ":14: .* changes a link"),
        (star(after=main("h.intf().config(bw=1)")), ":14: this changes a link"),
        (star(after=main("net = Mininet(Star())", "net.addLink('h1', 'h2')")), ":15: this adds a link"),
        (star(after="Mininet(Star()).start()"), ": it starts Mininet as soon as it is read"),
        (
            star(after="import argparse\np = argparse.ArgumentParser()\np.add_argument('bw')\np.parse_args()"),
            ":16: it needs command-line arguments",
        ),
    ],
    ids=lambda value: value[:40] if value[0] == ":" else "",
)
def test_what_a_mininet_file_asks_and_cannot_have_is_refused(text, complaint, tmp_path):
    with pytest.raises(InputError, match=f"t.py{complaint}"):
        read(tmp_path, "t.py:Star", text)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (star("bandwidth=10"), "no such options, and ignore them: `bandwidth`"),
        (star("bw=1001"), "ignores a `bw` over 1000"),
        (star("bw=100, delay='10ms', max_queue_size=100"), "also counts the packets that are on the wire"),
        (star("bw=1", after=main("Mininet(Star())")), "without `link=TCLink`"),
        (star(after=main("system('sysctl -w net.ipv4.tcp_congestion_control=bbr')")), "tcp_congestion_control"),
    ],
    ids=lambda value: value[:20],
)
def test_a_note_says_where_mininet_itself_would_differ(text, said, tmp_path):
    assert said in " ".join(read(tmp_path, "t.py", text).notes)
    assert said not in " ".join(read(tmp_path, "t.py", star("bw=10, delay='1ms'", after=main("pass"))).notes)


def test_the_experiment_comes_before_a_tools_defaults_and_after_the_file(tmp_path):
    given = {"mtu": 9000, "buffer": "3MB"}
    assert_every_link_has(read(tmp_path, "t.py", star("bw=10"), given), {"mtu": 9000, "buffer": 3e6})
    assert_every_link_has(read(tmp_path, "t.py", star("max_queue_size=8"), given), {"buffer": 8 * 9014})
    site = {"kind": "file", "path": "t.py"}
    for outer, inside in ({}, 1500), ({"mtu": 4000}, 4000):
        topology = {"kind": "cross-dc", "sites": 2, "site": site, "wan": {"rate": "1G"}, **outer}
        network = load(write_experiment(tmp_path, topology=topology, jobs=ping())).plan.network
        assert {network.nic(host).settings.mtu for host in network.hosts} == {inside}


def test_a_mininet_script_gets_its_own_defaults_and_not_our_arguments(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["trainbed", "run", "e.yaml", "--mbits", "1"])
    parser = "import argparse\np = argparse.ArgumentParser()\np.add_argument('--mbits', type=float, default=2.5)\n"
    assert_every_link_has(read(tmp_path, "t.py", star("bw=p.parse_args().mbits", parser)), {"rate": 2.5e6})
    assert sys.argv[0] == "trainbed"


ROUTED = """
class Gateway(Node):
    def config(self, **options):
        self.cmd({command!r})
class Routed(Topo):
    def build(self):
        middle = self.addHost({name!r}, cls={cls})
        self.addHost("spare")
        for side in "12":
            self.addLink(self.addSwitch("s" + side), middle)
            self.addLink(self.addHost("h" + side), "s" + side)
"""


@pytest.mark.parametrize(
    ("name", "cls", "command", "after"),
    [
        ("gate", "Gateway", "sysctl net.ipv4.ip_forward=1", ""),
        ("gate", "None", "true", main("gate.cmd('echo 1 > /proc/sys/net/ipv4/ip_forward')")),
        ("r0", "None", "true", ""),
    ],
    ids=["class", "script", "name"],
)
def test_a_mininet_host_that_forwards_is_a_switch(name, cls, command, after, tmp_path):
    loaded = read(tmp_path, "t.py", HEAD + ROUTED.format(name=name, cls=cls, command=command) + after)
    assert counts(loaded) == (2, 3, 4) and own_names(loaded.experiment.topology)["s0"] == name
    with pytest.raises(InputError, match="hosts do not forward"):
        read(tmp_path, "t.py", HEAD + ROUTED.format(name="gate", cls="Gateway", command="sysctl ip_forward=0"))


def lab(everywhere=(), at_a=(), **keys_of_a):
    nodes = {"a": {"exec": list(at_a), **keys_of_a}, "b": {}, "grafana": {"group": "tools"}}
    topology = {
        "defaults": {"kind": "linux"},
        "groups": {"tools": {}},
        "nodes": nodes,
        "links": [{"endpoints": ["a:eth1", "b:eth1"]}],
    }
    for node in "ab":
        nodes[node]["group"] = "ends"
    topology["groups"]["ends"] = {"exec": list(everywhere)}
    return as_yaml({"topology": topology})


TC = "tc qdisc add dev eth1 root"


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (lab(["ip addr add 10.0.0.1/24 dev eth1", "tc qdisc show dev eth1"]), {"mtu": 9500, "packet_limit": None}),
        (lab(at_a=["ip link set dev eth1 up mtu 1400", "ip link set eth0 mtu 600"]), {"mtu": 1400}),
        (lab(["ifconfig eth1 mtu 9900"]), {"mtu": 9900}),
        (lab([f"{TC} netem delay 20ms 2ms loss 0.1%"]), {"delay": 20e6, "jitter": 2e6, "loss": 0.001}),
        (
            lab([f"sh -c 'sleep 1; /sbin/{TC} netem rate 2mbps limit 30 2>/dev/null'"]),
            {"rate": 16e6, "packet_limit": 30},
        ),
        (lab([f"{TC} tbf rate 1mbit burst 32kbit latency 400ms"]), {"rate": 1e6, "buffer": 50_000 + 4096}),
        (lab([f"{TC} netem loss 5%", 'tc qdisc replace dev "eth1" root netem delay 1s']), {"delay": 1e9, "loss": 0}),
        (
            lab(
                [
                    "ip link set eth1 txqueuelen 64",
                    f"{TC} htb default 1",
                    "tc class add dev eth1 parent 1: htb rate 5mbit",
                ]
            ),
            {"rate": 5e6, "packet_limit": 64},
        ),
    ],
    ids=lambda value: "" if isinstance(value, str) else ",".join(value),
)
def test_a_labs_commands_shape_its_links(text, wanted, tmp_path):
    loaded = read(tmp_path, "l.clab.yml", text)
    link = loaded.plan.network.nic("h0").settings
    assert {key: getattr(link, key) for key in wanted} == wanted
    assert counts(loaded) == (2, 1, 2) and "no link are left out: grafana" in " ".join(loaded.notes)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (lab(at_a=[f"{TC} netem delay 5ms"]), "the delay is 5ms at one end and not set at the other"),
        (lab([f"{TC} netem delay 5ms reorder 25%"]), "nothing like 'reorder'"),
        (lab([f"{TC} netem loss 1% 25%"]), "nothing like '25%'"),
        (lab([f"{TC} fq_codel"]), "Trainbed reads the adding and changing of netem"),
        (lab([f"{TC} tbf rate 1mbit burst 1mb limit 9000"]), "never sends faster than its rate"),
        (lab([f"{TC} htb"]), "shapes only what filters pick"),
        (lab([f"{TC} netem delay 1ms", f"{TC} tbf rate 1mbit burst 4k limit 9000"]), "has such a qdisc"),
        (lab(["tc qdisc add dev bond0 root netem delay 1ms"]), "'bond0', which no link of 'a' has"),
        (lab(at_a=["clab tools netem set -n b -i eth1 --delay 5ms"]), "bears on timing, and cannot be read"),
        (lab(cmd=f"sh -c '{TC} netem delay 5ms && sleep inf'"), "5ms at one end"),
        (lab(stages={"configure": {"exec": [{"command": f"{TC} netem delay 5ms"}]}}), "5ms at one end"),
        (lab(cpu=0.5), "'a' is held to part of a core"),
        (lab(sysctls={"net.ipv4.tcp_congestion_control": "bbr"}), "'a' sets net.ipv4.tcp_congestion_control"),
    ],
    ids=lambda value: "" if "\n" in value else value[:30],
)
def test_what_a_lab_asks_and_cannot_have_is_refused(text, complaint, tmp_path):
    with pytest.raises(InputError, match=rf"l.clab.yml:\d+: .*{complaint}"):
        read(tmp_path, "l.clab.yml", text)


HPCC = """\
5 1 3
4
0 4 25Gbps 0.002ms 0
1 4 100Gbps 1000ns 0.000000
4 2 400Gbps 1us 0.001
4 3 25Gbps 0.002ms 0
4 77 25Gbps 0.002ms 0

The first line counts nodes, switches and links.
...
"""


def test_an_hpcc_file_is_read_as_far_as_its_simulator_reads(tmp_path):
    loaded = read(tmp_path, "topology.txt", HPCC, {"loss": "2%"})
    found = [(sorted(ends), link.rate, link.delay, link.loss, link.frame_bytes) for ends, link in cables(loaded)]
    assert found == [
        (["h0", "s4"], 25e9, 2000, 0.02, 1048),
        (["h1", "s4"], 100e9, 1000, 0.02, 1048),
        (["h2", "s4"], 400e9, 1000, 0.001, 1048),
    ]
    assert "the 2 links below them are left out" in " ".join(loaded.notes)
    with pytest.raises(InputError, match="'h3' is left out"):
        read(tmp_path, "topology.txt", jobs=ping("h0", "h3"))
    with pytest.raises(InputError, match=r"topology.txt:9: 'The first line .* is not a link"):
        read(tmp_path, "topology.txt", HPCC.replace("5 1 3", "78 1 6"))
