"""A small sample for each reader of users' files, and a call that gives what was read as comparable data."""

import json
import re
from collections.abc import Callable
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from trainbed.core.errors import InputError
from trainbed.experiment.config.loading import load
from trainbed.experiment.sections.model_profile import read_model_profile
from trainbed.experiment.sections.script_profile import read_replayable
from trainbed.schedulers.broker.clusters_file import read_market
from trainbed.schedulers.broker.price_tables import read_instance, read_price_table
from trainbed.schedulers.pipeline.sailor import read_profile
from trainbed.schedulers.traces.loading import load_trace
from trainbed.schedulers.traces.profiles import read_profiles
from trainbed.topologies.regions import RoundTrips
from trainbed.workloads.cdf_file import read_cdf
from trainbed.workloads.gnn.files import read_graph
from trainbed.workloads.recording import replay_programs


class Sample(NamedTuple):
    file: str
    read: Callable[[Path], object]
    text: str

    def result(self, folder, content=None):
        content = self.text if content is None else content
        (path := folder / self.file).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self.read(path)


def _experiment(path):
    return load(path).experiment.resolved()


def _plain(value):
    """Without the lines that values came from, and with objects as their attributes."""
    if isinstance(value, dict):
        return {str(key): _plain(inner) for key, inner in value.items() if "place" not in str(key)}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    if isinstance(value, str):
        return re.sub(r"/\S+", "", value)
    return _plain(vars(value)) if hasattr(value, "__dict__") else value


def _refuse_left_out(path, notes):
    """The user is told of a row or column that is left out, so that counts as a refusal."""
    left_out = [note for note in notes if re.search(r"skipped:|columns? .* not used", note)]
    if left_out:
        raise InputError(f"{path}: " + "\n".join(left_out))


def _trace(path):
    trace = load_trace(path)
    _refuse_left_out(path, [*trace.explain_skipped(), *trace.notes])
    keys = ("name", "arrival", "gpus", "iterations", "duration", "data_bytes", "deadline")
    return [{key: getattr(job, key) for key in keys} for job in trace.jobs]


def _throughputs(path):
    profiles = read_profiles(path, "V100")
    _refuse_left_out(path, profiles.notes)
    return _plain(profiles.families)


def _round_trips(path):
    table = RoundTrips(path)
    return [table.between(*pair) for pair in combinations(map(table.find, ("paris", "tokyo", "oslo")), 2)]


def _sailor(path):
    sizes = dict.fromkeys(("params_floats", "params_bytes", "act_mem_bytes", "act_output_bytes"), 4000)
    (path.parents[2] / "llm_info.json").write_text(json.dumps({"OPT": {"1": dict.fromkeys("012", sizes)}}))
    return read_profile(path.parents[1], "T4", 1, 1)


def _graph(path):
    graph = read_graph(path)
    return {key: value.tolist() for key, value in vars(graph).items() if hasattr(value, "tolist")}


def _network(path):
    job = {"name": "a", "kind": "ping", "ranks": 2, "iterations": 1}
    (file := path.with_name("e.yaml")).write_text(
        json.dumps({"topology": {"kind": "file", "path": path.name}, "jobs": [job]})
    )
    return [(link.a, link.b, link.settings) for link in load(file).plan.network.links]


LAB = """\
topology:
  nodes:
    leaf: {kind: srlinux}
    pc1: {kind: linux}
    pc2: {kind: linux}
    pc3: {kind: linux, exec: [tc qdisc add dev eth1 root netem delay 5ms 1ms loss 1% rate 9mbit]}
    r1: {kind: bridge, exec: [tc qdisc add dev e2 root netem delay 5ms 1ms loss 1% rate 9mbit]}
  links:
    - {endpoints: [pc1:eth1, leaf:e1], mtu: 1500}
    - {endpoints: [pc2:eth1, leaf:e2]}
    - {endpoints: [r1:e1, leaf:e3]}
    - {endpoints: [r1:e2, pc3:eth1]}
"""
EXPERIMENT = """\
topology:
  kind: leaf-spine
  leaves: 2
  spines: 1
  hosts_per_leaf: 2
  oversubscription: 2.5
  rate: 10Gbit/s
  delay: 2.5us
hosts:
  h3: {rate: 10Gbit/s, mtu: 1500}
clock: virtual
scheme: mine
schemes:
  mine: {base: hedera, demand: measured}
capture: [h0, openflow]
jobs:
  - name: café
    kind: allreduce
    hosts: &ends [h0, h2]
    bytes: 20MB
    compute: 20.5ms
    gpu_slowdown: 1.5
    iterations: 8
  - {name: b, kind: pipeline, ranks: 2, placement: spread, microbatches: 2, reduce: ring, iterations: 1,
     forward: [1ms, 2ms], backward: 2ms, activation: 1MiB}
  - {name: c, kind: background, hosts: *ends, load: 10Gbit/s, size_cdf: [[10kB, 50%], [1MB, 100%]]}
events:
  - {at: 300ms, link: h2, rate: 10Gbit/s}
  - link: h0
    at: 400.5ms
    delay: 2.5us
"""
CLUSTERS = """\
restart: 1.5min
data: {region: east, size: 20GB}
transfer:
  rate: 10Gbit/s
  price: 0.02
clusters:
  - name: café
    region: east
    gpus:
      - type: V100
        count: 16
        price: 2.5
      - {type: T4, count: 8, per_node: 4, price: {from: {0h: 2, 6h: 1}, repeat: 24h}}
"""
MODEL = {
    "kind": "model",
    "dtype": "fp16",
    "optimizer_ns": 1000,
    "layers": {"name": ["a", "b"], "forward_ns": [1000, 2000]},
    "gradients": {"elements": [1000, 20], "wait_ns": [5000, 60], "layer": [1, 0]},
}
_SUM = {"compute": "1.5ms", "then": "allreduce", "bytes": "4000B", "dtype": "fp16"}
_RANK = [_SUM, {"compute": "1ms", "then": "wait", "awaits": 0}, {"compute": "0ms", "then": "optimizer"}]
SCRIPT = {"format": 1, "kind": "script", "device": "cpu", "iterations": 3, "ranks": [_RANK, _RANK]}
GAVEL = {"v100": {"('A3C', 1)": {"null": 7.2, "('A3C', 1)": [3.7, 3.7]}}}
SAILOR = {"1": {"1": {"0": [0.001, 0.002, 0], "1": [0.01, 0.02, 0], "2": [0.003, 0.006, 0]}}}

SAMPLES = {
    "experiment": Sample("e.yaml", _experiment, EXPERIMENT),
    "clusters": Sample("c.yaml", lambda path: _plain(read_market(path)), CLUSTERS),
    "model profile": Sample("m.json", read_model_profile, json.dumps(MODEL, indent=1)),
    "script profile": Sample("s.json", lambda path: replay_programs(read_replayable(path)), json.dumps(SCRIPT)),
    "sailor": Sample("OPT/T4/profile.json", _sailor, json.dumps(SAILOR, indent=1)),
    "gavel throughputs": Sample("g.json", _throughputs, json.dumps(GAVEL, indent=1)),
    "gavel trace": Sample("g.trace", _trace, "LM (batch size 20)\tpython a.py\t--steps\t1\t5000\t0.5\t2\n" * 2),
    "links": Sample("n.csv", _network, "source,target,rate,delay_ms\nh0,s0,10Gbit/s,0.5\nh1,s0,10Gbit/s,1.125\n"),
    "network": Sample("n.yaml", _network, "delay: 2.5us\nlinks:\n- [h0, s0]\n- {between: [h1, s0], rate: 10Gbit/s}\n"),
    "containerlab": Sample("l.clab.yml", _network, LAB),
    "simai": Sample("fabric", _network, "3 2 0 1 2 H20\n2\n0 2 10Gbit/s 0.001ms 0\n1 2 10Gbit/s 1.5ms 0.001\n"),
    "hpcc": Sample("topology.txt", _network, "3 1 2\n2\n0 2 10Gbit/s 1000ns 0\n1 2 10Gbit/s 1.5ms 0.001\n\nSrc dst\n"),
    "sacct": Sample(
        "sacct.txt",
        _trace,
        "JobID|JobName|Submit|Elapsed|State|AllocTRES\n7|a|2026-01-01T09:00:00|1-02:00:00|COMPLETED|gres/gpu=2\n",
    ),
    "trace": Sample(
        "t.csv", _trace, "name,arrival_s,gpus,duration_s,data\ncafé,0,4,98.5,1GB\nb,2.25,1,1.125,2.125GB\n"
    ),
    "throughputs": Sample(
        "p.csv", _throughputs, "model,gpu_type,gpus,batch,iterations_per_s\nbert,V100,1,16,8.5\nbert,V100,2,32,7.125\n"
    ),
    "prices": Sample(
        "prices.csv", lambda path: read_price_table(path, "A100"), "date,A100\n2025-03-03,3.1\n2025-03-04,3.065\n"
    ),
    "instances": Sample(
        "i.csv", lambda path: read_instance(path, "p3"), "Instance,GPU type,GPUs\np2,K80,1\np3,V100,4\n"
    ),
    "round trips": Sample(
        "rtt.csv", _round_trips, "source,target,rtt_ms\nparis,tokyo,210.512\nparis,oslo,30.25\noslo,tokyo,1240.5\n"
    ),
    "bk.log": Sample("m.bk.log", read_model_profile, "wait and size\n1\n3\n483.5393,4000\n41.876,16384000\n0,64\n"),
    "flow sizes": Sample("sizes.txt", lambda path: read_cdf(path, None), "0 0\n2000 25\n30000 87.5\n1000000 100\n"),
    "edge list": Sample("edges.csv", _graph, "source,target,weight\n0,1,0.5\n1,2,1.5\n2,3,1\n"),
}
