"""Users' own networks, against networkx, known distances, and the published samples' counts."""

import json
import re
import sys
from collections import Counter
from itertools import product

import networkx
import pytest
from harness import ROOT, trainbed, write_experiment
from hypothesis import given, settings
from hypothesis import strategies as st
from network_files import cables, ping, read, reloaded

from trainbed.core.errors import InputError
from trainbed.experiment.config.loading import load
from trainbed.experiment.config.topology_files import own_names
from trainbed.report.folder.settings import as_yaml
from trainbed.report.topology import topology_map
from trainbed.schedulers.cluster.hardware import Pool
from trainbed.studies.schedules.network import pool_network
from trainbed.topologies.files.graphml import fibre_delay, labelled_rate
from trainbed.topologies.files.naming import assign_names
from trainbed.views.network import draw_network

SAMPLES = ROOT.parent / "shared/data/topologies"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the published samples are not in ../shared/data")
SIMAI = "simai/Rail_Opti_SingleToR_16g_8gps_200Gbps_H20"
seeded = settings(max_examples=20, derandomize=True, deadline=None, database=None)

LAB = """\
name: lab
topology:
  defaults: {kind: nokia_srlinux}
  groups:
    servers: {kind: linux, exec: [touch RAN]}
  nodes:
    leaf:
    r1: {kind: linux, image: quay.io/frrouting/frr, cmd: touch RAN}
    pc1: {group: servers}
    pc2: {group: servers}
  links:
    - endpoints: ["pc1:eth1", "leaf:e1-1"]
    - {type: veth, mtu: 1500, endpoints: [{node: leaf, interface: e1-2}, {node: r1, interface: eth1}]}
    - endpoints: ["r1:eth2", "pc2:eth1"]
    - endpoints: ["r1:eth3", "host:r1"]
    - {type: macvlan, endpoint: {node: leaf, interface: e1-3}, host-interface: eth0}
"""
TOPO = """\
from mininet.topo import Topo
class Line(Topo):
    def build(self, n=2, bw=10):
        switch = self.addSwitch("s1")
        for i in range(1, n + 1):
            self.addLink(switch, self.addHost(f"h{i}"), bw=bw, delay="5ms", jitter=100, loss=1, max_queue_size=9)
topos = {"three": lambda: Line(3)}
if __name__ == "__main__":
    raise SystemExit("it would start a network")
"""


def graphml(nodes, edges, direction="undirected"):
    keys = {"label": "node", "Latitude": "node", "Longitude": "node", "LinkSpeedRaw": "edge", "LinkLabel": "edge"}

    def data(values):
        return "".join(f'<data key="k{key}">{value}</data>' for key, value in values.items())

    lines = [
        "<graphml>" + "".join(f'<key id="k{key}" for="{of}" attr.name="{key}"/>' for key, of in keys.items()),
        f'<graph edgedefault="{direction}">',
        *(f'<node id="{number}">{data(values)}</node>' for number, values in enumerate(nodes)),
        *(f'<edge source="{a}" target="{b}">{data(values)}</edge>' for a, b, values in edges),
    ]
    return "\n".join([*lines, "</graph></graphml>"])


@needs_samples
@pytest.mark.parametrize(
    ("sample", "counts"),
    [
        ("zoo/Abilene.graphml", (11, 11, 14 + 11)),
        ("zoo/Geant2012.graphml", (40, 40, 61 + 40)),
        ("containerlab/clos02.clab.yml", (4, 10, 16)),
        (SIMAI, (16, 2 + 8 + 8, 96)),
    ],
)
def test_a_sample_has_its_published_counts_and_is_drawn_whole(sample, counts, tmp_path):
    loaded = read(tmp_path, SAMPLES / sample)
    network = loaded.plan.network
    assert (len(network.hosts), len(network.switches), len(network.links)) == counts
    drawing = draw_network(network, own_names(loaded.experiment.topology))
    assert len(re.findall(r"\b[hs]\d+\b", drawing)) == len(network.switches) + len(network.links)
    assert max(map(len, drawing.splitlines())) <= 120
    picture = topology_map([(link.a, link.b) for link in network.links], {})
    assert len({node[1:] for node in picture.nodes}) == sum(counts[:2])
    assert len({(arm.x, arm.y) for arm in picture.arms}) == 2 * counts[2]


@needs_samples
@pytest.mark.parametrize(("sample", "unsaid"), [("Abilene", 9_953_280_000), ("Geant2012", 7 * 10**9)])
def test_the_zoo_reads_as_in_networkx(sample, unsaid, tmp_path):
    graph = networkx.read_graphml(file := SAMPLES / f"zoo/{sample}.graphml")
    found = dict(cables(read(tmp_path, file, topology={"rate": "7G", "delay": "1234ns"})))
    for a, b, data in graph.edges(data=True):
        ends = graph.nodes[a], graph.nodes[b]
        link = found[frozenset(f"{end['label']} router" for end in ends)]
        assert link.rate == data.get("LinkSpeedRaw", unsaid)
        assert (link.delay == 1234) == any(end["label"] in ("UA", "MD", "BY") for end in ends)


@pytest.mark.parametrize(
    ("a", "b", "kilometres"),
    [((0, 0), (90, 0), 10_008), ((0, 179), (0, -179), 222.4), ((51.470, -0.454), (40.641, -73.778), 5540)],
    ids=["equator to pole", "over the date line", "Heathrow to JFK"],
)
def test_delay_follows_known_distances(a, b, kilometres):
    assert fibre_delay(a, b) == pytest.approx(kilometres / 200_000 * 1e6, rel=0.001)


def test_a_label_gives_a_speed_only_if_it_has_one():
    clear = {"OC-3": 155.52e6, "STM-16": 2488.32e6, "10GE": 1e10, "Fibre 2.5 Gbps": 2.5e9, "DS-3": 44.736e6}
    assert {label: labelled_rate(label) for label in clear} == clear
    for label in "<10 Gbps", "2x10G", "1-10 Gbps", "up to 1 Gbps", "Lit Fibre", "OC-3 or OC-12", "":
        assert labelled_rate(label) is None
    for label in "10 GB/s", "100 MBps", "fibre 300 m", "300 m", "two 10G links", "fractional T3", "max 10 Gbps":
        assert labelled_rate(label) is None
    assert [labelled_rate(label) for label in ("155M", "10 GbE link", "1GigE", "T1 line")] == [155e6, 1e10, 1e9, 1544e3]


@pytest.mark.parametrize(("delay", "added"), [("5ms", 10_000), ("2us", 2000)])
def test_an_added_host_is_close_to_its_router(delay, added, tmp_path):
    text = graphml([{"label": "A"}, {"label": "B"}], [(0, 1, {})])
    loaded = read(tmp_path, "n.xml", text, {"delay": delay, "rate": "3G"}, hosts={"B": {"delay": "1ms"}})
    assert [link.delay for _, link in cables(loaded)] == [added, 10**6, loaded.experiment.topology.delay]
    assert {link.rate for _, link in cables(loaded)} == {3e9} and f"delay of {added // 1000}us" in " ".join(
        loaded.notes
    )


def test_an_added_host_takes_the_loss_and_no_more_jitter_than_its_delay(tmp_path):
    text = graphml([{"label": "A"}, {"label": "B"}], [(0, 1, {})])
    settings = {"delay": "5ms", "jitter": "1ms", "loss": "1%"}
    loaded = read(tmp_path, "n.xml", text, settings, hosts={"B": {"loss": "0%"}})
    assert [(link.jitter, link.loss) for _, link in cables(loaded)] == [(10_000, 0.01), (10_000, 0), (10**6, 0.01)]


def test_an_edge_has_its_own_settings_where_they_have_units(tmp_path):
    graph = networkx.Graph([(0, 1, {"Latency": "20ms", "bandwidth": "1Gbps"}), (1, 2, {"delay": 7, "bw_mbps": 5})])
    networkx.set_node_attributes(graph, {0: {"Latitude": 0, "Longitude": 0}, 1: {"Latitude": 0, "Longitude": 1}})
    loaded = read(tmp_path, "n.xml", "\n".join(networkx.generate_graphml(graph)))
    assert [(link.rate, link.delay) for _, link in cables(loaded)[3:]] == [(1e9, 20e6), (1e10, 10_000)]
    assert "not read: `delay`, `bw_mbps`" in " ".join(loaded.notes) and "great-circle" not in " ".join(loaded.notes)


@pytest.mark.parametrize(
    "text",
    [
        "a,b,Bandwidth (Mbit/sec),delay (msec)\nh0,s0,1125,2.5\nh1,s0,,",
        "A,B,RATE_GBIT/S,rate_source,DELAY IN US\nh0,s0,1.125,x,2500\nh1,s0,,,",
        "a;b;rate;delays\nh0;s0;1,125 Gbit/s;2,5 ms\nh1;s0;;",
        "a;b;rate;delay;ports\nh0;s0;1.125 Gbit/s;2.5 ms;1,2\nh1;s0;;;",
        "a,b,rate,delay\nSUM,h0,1125M,2.5ms\nh1,SUM,,\nTotal,,1125M,",
    ],
)
def test_a_table_of_links_is_read_however_it_gives_units(text, tmp_path):
    found = [(link.rate, link.delay) for _, link in cables(read(tmp_path, "n.csv", text))]
    assert found == [(1125e6, 2.5e6), (1e10, 10_000)]


def test_a_mininet_file_imports_the_modules_of_its_own_folder(tmp_path):
    for hosts in 2, 3:
        (folder := tmp_path / str(hosts)).mkdir()
        (folder / "params.py").write_text(f"N = {hosts}")
        loaded = read(folder, "mine.py:Line", "import params\n" + TOPO.replace("n=2", "n=params.N"))
        assert len(loaded.plan.network.hosts) == hosts and str(folder) not in sys.path


def test_graphml_with_repeated_labels_parallel_links_and_a_loop(tmp_path):
    nodes = [{"label": "A", "Latitude": 0, "Longitude": 0}, {"label": "A", "Latitude": 0, "Longitude": 1}, {}]
    edges = [(0, 1, {"LinkSpeedRaw": "1e9"}), (1, 0, {"LinkLabel": "OC-48"}), (1, 1, {}), (1, 2, {})]
    loaded = read(tmp_path, "n.xml", graphml(nodes, edges), jobs=ping("A#1", "2"), capture=["A#0 router:A#1 router#2"])
    between = [(link.rate, link.delay) for _, link in cables(loaded)[3:]]
    assert between == [(10**9, 556_000), (2_488_320_000, 556_000), (10**10, 10_000)]
    assert loaded.plan.jobs[0].hosts == ("h1", "h2") and loaded.plan.captures == ("s0:s1#2",)
    for said in "repeat", "itself", "Parallel", "no coordinates", "`rate`, 10Gbit/s, is filled in for 3 of the 3 links":
        assert said in " ".join(loaded.notes)


def test_a_link_listed_each_way_is_one_cable(tmp_path):
    assert len(cables(read(tmp_path, "n.xml", graphml([{}, {}], [(0, 1, {}), (1, 0, {})], "directed")))) == 3
    assert len(cables(read(tmp_path, "n.csv", "a,b\nh0,s0\ns0,h0\nh1,s0\ns0,h1"))) == 2


def test_a_name_is_the_same_in_any_case_and_composition(tmp_path):
    loaded = read(tmp_path, "n.csv", "a,b\nH100-a,Gen\u00e8ve\nS2b,GENE\u0300VE", jobs=ping("s2B", "H100-a"))
    assert (loaded.plan.network.switches, loaded.plan.jobs[0].hosts) == (("s0",), ("h1", "h0"))


def test_a_lab_inherits_kinds_and_runs_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loaded = read(tmp_path, "lab.clab.yml", LAB, hosts={"pc2": {"rate": "1G"}}, capture=["pc1", "leaf:r1"])
    assert own_names(loaded.experiment.topology) == {"h0": "pc1", "h1": "pc2", "s0": "leaf", "s1": "r1"}
    assert [(link.mtu, link.rate) for _, link in cables(loaded)] == [(9500, 10**10), (1500, 10**10), (9500, 10**9)]
    assert loaded.plan.captures == ("h0", "s0:s1") and not (tmp_path / "RAN").exists()
    chosen = read(tmp_path, "lab.clab.yml", LAB.replace("{kind: linux, exec", "{exec"), {"hosts": ["pc*"]})
    assert chosen.plan.network.hosts == ("h0", "h1")


@pytest.mark.parametrize(("choice", "hosts", "rate"), [(":Line", 2, 10), ("", 3, 10), (":Line,4,bw=2.5", 4, 2.5)])
def test_a_mininet_topo_keeps_its_names_and_units(choice, hosts, rate, tmp_path):
    loaded = read(tmp_path, f"mine.py{choice}", TOPO)
    assert loaded.plan.network.hosts == tuple(f"h{number + 1}" for number in range(hosts))
    assert {(s.rate, s.delay, s.jitter, s.loss) for _, s in cables(loaded)} == {(rate * 1e6, 5e6, 1e5, 0.01)}
    assert {(s.mtu, s.packet_limit, s.buffer) for _, s in cables(loaded)} == {(1500, 9, 9 * 1514)}


def test_a_link_between_hosts_keeps_its_delay_and_loss(tmp_path):
    plan = read(tmp_path, "n.csv", "a,b,rate_mbps\nh0,h1,50", {"delay": "3ms", "loss": "1%"}).plan
    links = [port.settings for port in plan.routes.ports_on(plan.routes.path("h0", "h1", 0))]
    assert [(link.rate, link.delay, link.loss) for link in links] == [(50e6, 3e6, 0.01), (50e6, 0, 0)]


@settings(seeded, max_examples=100)
@given(
    st.lists(st.sampled_from([*map("".join, product("hsHx", ("", "0"), "012"))]), unique_by=str.lower),
    st.integers(0, 6),
)
def test_no_name_comes_to_mean_another_node(nodes, cut):
    names = assign_names(nodes[:cut], nodes[cut:])
    assert len(set(names.values())) == len(nodes)
    for index, own in enumerate(nodes):
        letter = "h" if index < cut else "s"
        assert names[own][0] == letter and names[own] not in {other.lower() for other in nodes if other != own}
        assert names[own] == own or not re.fullmatch(f"{letter}[0-3]", own)


@st.composite
def networks(draw):
    """Switches first, each link as its ends, Mbit/s and microseconds."""
    switches, hosts = draw(st.integers(1, 4)), draw(st.integers(2, 3))
    pairs = [(node, draw(st.integers(0, min(node, switches) - 1))) for node in range(1, switches + hosts)]
    extra = st.tuples(st.integers(0, switches + hosts - 1), st.integers(0, switches - 1)).filter(lambda p: p[0] > p[1])
    amounts = st.integers(1, 9999)
    return (
        switches,
        hosts,
        [(*pair, draw(amounts), draw(amounts)) for pair in pairs + draw(st.lists(extra, max_size=3))],
    )


def in_every_format(switches, hosts, numbered):
    names = [f"{'s' if node < switches else 'h'}{node}" for node in range(switches + hosts)]
    links = [(names[a], names[b], rate, delay) for a, b, rate, delay in numbered]
    own = [{"between": [a, b], "rate": f"{rate}M", "delay": f"{delay}us"} for a, b, rate, delay in links]
    lab = {
        "nodes": {name: {"kind": "linux" if name[0] == "h" else "ceos"} for name in names},
        "links": [{"endpoints": [f"{a}:e{index}", f"{b}:e{index}"]} for index, (a, b, *_) in enumerate(links)],
    }
    graph = networkx.MultiGraph([(a, b, {"LinkSpeedRaw": rate * 1e6}) for a, b, rate, _ in links])
    steps = [f"t.add{'Host' if name[0] == 'h' else 'Switch'}('{name}')" for name in names]
    steps += [f"t.addLink('{a}', '{b}', bw={rate}, delay='{delay}us')" for a, b, rate, delay in links]
    return links, {
        "n.yaml": as_yaml({"hosts": names[switches:], "switches": names[:switches], "links": own}),
        "n.csv": "From;To;Bandwidth (Mbit/s);Latency\n" + "".join("{};{};{};{} us\n".format(*link) for link in links),
        "simai": f"{len(names)} 1 0 {switches} {len(links)} A100\n{' '.join(map(str, range(switches)))}\n"
        + "".join(f"{a} {b} {rate}Mbps {delay / 1000}ms 0\n" for a, b, rate, delay in numbered),
        "hpcc": f"{len(names)} {switches} {len(links)}\n{' '.join(map(str, range(switches)))}\n"
        + "".join(f"{a} {b} {rate}Mbps {delay * 1000}ns 0.000000\n" for a, b, rate, delay in numbered),
        "n.py": "\n".join(["from mininet.topo import Topo", "t = Topo()", *steps, "topos = {'t': lambda: t}"]),
        "n.graphml": "\n".join(networkx.generate_graphml(graph)),
        "n.clab.yml": as_yaml({"topology": lab}),
    }


@settings(seeded, max_examples=10)
@given(networks())
def test_every_format_gives_back_the_network_that_was_written(tmp_path_factory, network):
    folder, (links, texts) = tmp_path_factory.mktemp("formats"), in_every_format(*network)
    for path, text in texts.items():
        loaded = read(folder, path, text, {"hosts": ["h*"]} if path == "n.graphml" else {})
        known = {"n.graphml": 2, "n.clab.yml": 1}.get(path, 3)
        found = Counter((ends, link.rate / 1e6, link.delay / 1e3)[:known] for ends, link in cables(loaded))
        assert found == Counter((frozenset((a, b)), *rest)[:known] for a, b, *rest in links), path
        assert set(loaded.plan.network.hosts) == {a for a, *_ in links if a[0] == "h"}


@settings(seeded, max_examples=60)
@given(st.data())
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, data):
    texts = in_every_format(2, 2, [(1, 0, 5, 5), (2, 0, 5, 5), (3, 1, 5, 5)])[1] | {"lab": LAB}
    path = data.draw(st.sampled_from([path for path in texts if path != "n.py"]))
    pieces = re.split(r"(\W)", texts[path])
    damage = st.sampled_from(["", "nan", "-1", "[]", "{}", "null", "\n", "0", "9" * 30, '"', "s0", "[a]"])
    pieces[data.draw(st.integers(0, len(pieces) - 1))] = data.draw(damage)
    try:
        read(tmp_path_factory.mktemp("damaged"), path, "".join(pieces))
    except InputError as error:
        assert re.search(f"{path}|experiment.yaml", str(error))


@pytest.mark.parametrize("path", ["n.yaml", "n.csv", "simai", "hpcc", "n.graphml", "lab", "n.py"])
def test_a_refusal_never_repeats_a_huge_value(path, tmp_path):
    texts = in_every_format(1, 2, [(1, 0, 5, 5), (2, 0, 5, 5)])[1] | {"lab": LAB, "n.py": TOPO}
    pieces = re.split(r"([^\w.])", texts[path])
    last_uses = {piece: index for index, piece in enumerate(pieces) if piece[:1].isalnum()}
    longest = 0
    for index in last_uses.values():
        try:
            read(tmp_path, path, "".join([*pieces[:index], "x" * 1000, *pieces[index + 1 :]]))
        except InputError as error:
            longest = max(longest, len(str(error)))
    assert 0 < longest < 900


def test_a_map_in_pieces_gives_its_largest_connected_part(tmp_path):
    edges = [(0, 1, {}), (2, 3, {"LinkSpeedRaw": "64000.0"}), (3, 5, {})]
    text = graphml([{"label": label} for label in "ABCDEF"], edges)
    loaded = read(tmp_path, "n.xml", text)
    largest = max(networkx.connected_components(networkx.Graph([edge[:2] for edge in edges])), key=len)
    own = own_names(loaded.experiment.topology)
    assert {own[host] for host in loaded.plan.network.hosts} == {"ABCDEF"[node] for node in largest}
    assert min(link.rate for _, link in cables(loaded)) == 64_000
    assert "with 3 of the 6 nodes. Left out: A, B, E." in " ".join(loaded.notes)
    with pytest.raises(InputError, match="'A' is left out, as the file does not join it"):
        read(tmp_path, "n.xml", jobs=ping("A", "C"))
    assert set(own_names(read(tmp_path, "n.xml", None, {"hosts": ["A", "B"]}).experiment.topology).values()) == {
        *("A", "B", "joint-1")
    }


@pytest.mark.parametrize(
    ("buffer", "size", "packets"), [("2GiB", 2**31, None), ("20 packets", 20 * 9014, 20), ("5p", 5 * 9014, 5)]
)
def test_a_buffer_is_in_bytes_or_packets_and_the_nearest_setting_wins(buffer, size, packets, tmp_path):
    links = [["h0", "s0"], {"between": ["h1", "s0"], "buffer": "1MB"}, {"between": ["h2", "s0"], "buffer": "7 packets"}]
    loaded = load(write_experiment(tmp_path, topology={"kind": "file", "buffer": buffer, "links": links}, jobs=ping()))
    found = [(link.buffer, link.packet_limit) for _, link in cables(loaded)]
    assert found == [(size, packets), (10**6, None), (7 * 9014, 7)]
    assert reloaded(loaded, tmp_path).plan.network == loaded.plan.network


ENTITY = '<!DOCTYPE g [\n<!ENTITY a "aaa">]><graphml><graph>&a;</graph></graphml>'


@pytest.mark.parametrize(
    ("path", "text", "complaint"),
    [
        ("n.csv", "a,b\nh0,s0\nh1,s0\nh2,s1", r"n.csv:4: the network is disconnected: .* 'h2' to 'h0'. Add a link"),
        ("n.csv", "a,b\nh0,s0\nh1,s0\nh1,s1\nh2,s1", r"n.csv:2: .* 'h0' to 'h2' passes through a host"),
        ("n.csv", "a,b,delay_ms\nh0,s0,1\nh1,s0,NaN", r"n.csv:3: delay: 'NaN' is not a time"),
        ("n.csv", "a;b;rate;delay\nh0;s0;1.000 Mbit/s;2,5 ms", "n.csv:2: rate: .*decimals or thousands"),
        ("n.csv", "a;b;delay\nh0;1.1;1.500 us", "n.csv:2: delay: .*decimals or thousands"),
        ("n.csv", 'a,b,rate (Mbit/s),ports\nh0,s0,"10,000","1,2"', "n.csv:2: rate: .*decimals or thousands"),
        ("n.csv", "a;b;bw_mbps;delay_ms\nh0;s0;1,000;2.5\nh1;s0;1;2,5", "n.csv:2: rate: .*decimals or thousands"),
        ("n.csv", "A,B,BW (GB/S)\nh0,s0,25", "n.csv:1: the heading .* bits or bytes"),
        ("n.csv", "a,b,delay (ticks)\nh0,s0,25", "n.csv:1: the heading .* is not a time"),
        ("n.csv", "a,b,delay_millis\nh0,s0,25", "n.csv:1: the heading .* is not a time"),
        ("n.csv", "a,b,rate\nh0,s0,-1G", r"n.csv:2: rate: '-1G' is negative"),
        ("n.csv", "a,b,rate\nh0,s0,10", r"n.csv:2: rate: '10' has no unit"),
        ("n.yaml", "hosts:\n- Leaf\n- leaf", r"n.yaml:3: 'leaf' and 'Leaf' at .*n.yaml:2 could be one node or two"),
        ("n.csv", "a,b\n" + "".join(f"h{n},s0\n" for n in range(1025)), "1,025 hosts. Use at most 1,024"),
        ("n.yaml", "hosts: [a]\nswitches: [Leaf]\nlinks:\n- [a, leef]", r"n.yaml:4: unknown node 'leef'.*'Leaf'\?"),
        ("n.yaml", "hosts: [a]\nswitches: [a]\nlinks: []", r"n.yaml:2: the node 'a' is already listed at .*n.yaml:1"),
        ("n.yaml", "links:\n- {between: [h0, s0], rtae: 1G}", r"n.yaml:2: rtae: unknown key. Did you mean 'rate'"),
        ("n.xml", graphml([{"Latitude": "NaN"}], []), r"n.xml:3: 'NaN' is not a latitude"),
        ("n.xml", graphml([{}], [(0, 5, {})]), r"n.xml:4: unknown node '5'"),
        ("n.xml", ENTITY, "n.xml:2: XML entities are never expanded"),
        ("n.xml", ENTITY.replace('"aaa"', 'SYSTEM "experiment.yaml"'), "n.xml:2: XML entities are never expanded"),
        ("n", "3 1 0 1 3 H20\n2\n0 2 1Gbps 1ms 0", "n:1: it announces 3 links, and 1 follow"),
        ("n", "3 1 0 1 1 H20\n2\n0 2 1Gbps 1ms nan", "n:3: 'nan' is not an error rate"),
        ("n.py", TOPO.replace("loss=1", "loss=-1"), "n.py:6: Mininet would report 'Bad loss percentage -1 %'"),
        ("n.py", TOPO.replace("addLink(switch", "addLink('s2'"), "n.py:6: unknown node 's2'"),
        ("n.py", TOPO.replace("n + 1", "m"), "n.py:5: it raised NameError"),
        ("n.py:Lime", TOPO, "no topology called 'Lime'. Did you mean 'Line'"),
        ("n.txt", TOPO, "n.txt: its format is not one that Trainbed reads"),
    ],
    ids=lambda value: value[:20],
)
def test_a_refusal_gives_the_place_and_the_cause(path, text, complaint, tmp_path):
    with pytest.raises(InputError, match=complaint):
        read(tmp_path, path, text)


@pytest.mark.parametrize(
    ("hosts", "complaint"),
    [(["h0", "h1"], "'h0' is a switch"), (["x", "h2"], "'x' and 'h2' are the same host"), (["h1", "h3"], "unknown")],
)
def test_a_job_cannot_take_one_node_for_another(hosts, complaint, tmp_path):
    with pytest.raises(InputError, match=complaint):
        read(tmp_path, "n.yaml", "hosts: [x, h1]\nswitches: [h0]\nlinks: [[x, h0], [h1, h0]]", jobs=ping(*hosts))


def test_the_saved_experiment_needs_no_file(tmp_path):
    loaded = read(
        tmp_path,
        "n.csv",
        "a,b\nno,007\n1e3,007\n007,007\nh4,007\nh4,x\nx,007",
        {"hosts": ["no", "1e3", "h4"]},
        jobs=ping("no", "h4"),
    )
    again = reloaded(loaded, tmp_path)
    assert (again.plan.network, again.notes) == (loaded.plan.network, loaded.notes)
    assert {link.rate for _, link in cables(load(tmp_path / "saved.yaml", sets=["topology.rate=1G"]))} == {10**9}


def test_files_as_sites_never_mistake_a_host(tmp_path):
    (tmp_path / "mine.py").write_text(TOPO)
    topology = {"kind": "cross-dc", "sites": 2, "site": {"kind": "file", "path": "mine.py:Line"}, "wan": {"rate": "1G"}}
    with pytest.raises(InputError, match=r"'h1' could be more than one node. Write 'site0/h1' or 'site0/h2'"):
        load(write_experiment(tmp_path, topology=topology, jobs=ping("h1", "h3")))
    loaded = load(write_experiment(tmp_path, topology=topology, jobs=ping("site0/h2", "site1/h1")))
    assert loaded.plan.routes.path(*loaded.plan.jobs[0].hosts, 0) == ("h1", "s0", "s2", "s3", "s1", "h2")
    again = reloaded(loaded, tmp_path)
    assert (again.plan.network, again.notes) == (loaded.plan.network, loaded.notes)


def test_a_site_whose_border_some_host_cannot_reach_is_refused(tmp_path):
    links = [["a", "west"], ["b", "west"], ["b", "east"]]
    site = {"kind": "file", "hosts": ["a", "b"], "switches": ["west", "east"], "links": links, "border": ["east"]}
    topology = {"kind": "cross-dc", "sites": 2, "site": site, "wan": {"rate": "1G"}}
    with pytest.raises(InputError, match=r"from 'h0' to 'h2' passes through a host, such as 'h1'.* `border`"):
        load(write_experiment(tmp_path, topology=topology, jobs=ping()))


def test_a_pool_needs_its_hosts_numbered_from_0(tmp_path):
    file = write_experiment(tmp_path, topology={"kind": "file", "links": [["h1", "s1"], ["h2", "s1"]]})
    with pytest.raises(InputError, match="node 0 runs on h0, and its topology has none"):
        pool_network(Pool("c", "A100", 2, 1), file)


def test_check_counts_and_names_the_example():
    report = json.loads(trainbed("check", ROOT / "examples/own-network.yaml", "--json").stdout)
    assert (report["hosts"], report["switches"], report["links"], report["names"]["h3"]) == (4, 3, 8, "gpu-d")


def test_python_in_utf_16_is_refused_with_its_cause(tmp_path):
    (tmp_path / "t.py").write_text(TOPO, encoding="utf-16")
    with pytest.raises(InputError, match=r"t.py: it is in UTF-16 .* Save it as UTF-8"):
        read(tmp_path, "t.py")
