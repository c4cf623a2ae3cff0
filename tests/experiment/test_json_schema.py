"""The published JSON Schema agrees with what Trainbed itself reads."""

import itertools
import json
import re
import runpy

import pytest
from harness import ROOT, trainbed
from jsonschema import Draft7Validator
from pydantic import ValidationError
from ruamel.yaml import YAML

from trainbed.core import units
from trainbed.core.documents import parse_yaml
from trainbed.experiment.config.schema import Experiment
from trainbed.starter import schema_text, write_example

SCHEMA = json.loads(schema_text())
VALIDATOR = Draft7Validator(SCHEMA)
JOB = {"name": "a", "kind": "allreduce", "hosts": ["h0", "h1"], "bytes": "1MB", "iterations": 1}
SMALLEST = {"topology": {"kind": "star", "hosts": 2}, "jobs": [JOB]}
SNIPPETS = {
    f"{page.name}:{number}": text
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for number, text in enumerate(re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))
}


def read(text):
    return YAML(typ="safe", pure=True).load(text)


def completed(text):
    """A whole experiment, from some of its keys, a list of jobs, or some keys of a job."""
    part = read(text)
    if isinstance(part, list):
        return SMALLEST | {"jobs": part}
    return SMALLEST | ({"jobs": [JOB | part]} if part.keys() <= {"jitter", "stragglers"} else part)


def complaints(experiment):
    return [f"{error.json_path}: {error.message}" for error in VALIDATOR.iter_errors(experiment)]


def model_accepts(experiment):
    try:
        Experiment.model_validate(parse_yaml(json.dumps(experiment), "test").data)
    except ValidationError:
        return False
    return True


def test_the_published_schema_is_current():
    current = runpy.run_path(str(ROOT / "scripts/write_schema.py"))["schema_text"]()
    same = trainbed("schema").stdout == current
    assert same, "The model or docs/reference.md has changed. Run: .venv/bin/python scripts/write_schema.py"
    Draft7Validator.check_schema(SCHEMA)


@pytest.mark.parametrize("place", SNIPPETS)
def test_each_snippet_in_the_docs_validates(place):
    assert complaints(completed(SNIPPETS[place])) == []


@pytest.mark.parametrize(
    "text",
    [
        "topology: {kind: fat-tree, k: 4, oversubscription: '4:1', mtu: 1500B}",
        "topology: {kind: cross-dc, sites: 3, site: {kind: star, hosts: 1}, wan: {rate: 10G}}",
        "stragglers: {slowdown: 1.5x, chance: 100%}",
        "- {name: 7, kind: background, ranks: 2, load: 2Gbit/s, bytes: 1MiB}",
    ],
)
def test_shorthands_validate(text):
    assert model_accepts(completed(text)) and complaints(completed(text)) == []


@pytest.mark.parametrize(
    ("text", "blamed"),
    [
        ("topology: {kind: star, hosts: 2, rate: 10}", "$.topology.rate"),
        ("topology: {kind: star, hosts: 2, rate: '10'}", "$.topology.rate"),
        ("topology: {kind: star, hosts: 2, rate: 10GB/s}", "$.topology.rate"),
        ("topology: {kind: star, hosts: 2, mtu: 100}", "$.topology.mtu"),
        ("topology: {kind: star, hosts: 2, k: 4}", "$.topology"),
        ("topology: {kind: ring, hosts: 2}", "$.topology.kind"),
        ("topology: {hosts: 2}", "$.topology"),
        ("hosts: {h0: {delay: 5MB}}", "$.hosts.h0.delay"),
        ("sheme: dctcp", "$"),
        ("version: 2", "$.version"),
        ("clock: fast", "$.clock"),
        ("jitter: 0.05", "$.jobs[0].jitter"),
        ("- {name: a, kind: bulk, hosts: [h0, h1]}", "$.jobs[0]"),
        ("- {name: a, kind: bulk, bytes: 1MB}", "$.jobs[0]"),
        ("- {name: a, kind: ping, hosts: [h0, h1], priority: 8}", "$.jobs[0].priority"),
        ("- {name: a, kind: background, ranks: 2, load: 5%, size_cdf: [[100%, 1kB]]}", "$.jobs[0].size_cdf[0][0]"),
    ],
)
def test_a_typical_mistake_is_refused_at_its_place(text, blamed):
    assert not model_accepts(completed(text))
    assert complaints(completed(text))[0].startswith(f"{blamed}: ")


@pytest.mark.parametrize(
    ("key", "parse"),
    [
        ("delay", units.parse_time),
        ("buffer", units.parse_size),
        ("rate", units.parse_rate),
        ("loss", units.parse_share),
    ],
)
def test_the_patterns_take_the_units_that_the_parsers_take(key, parse):
    pattern = SCHEMA["definitions"]["LinkSection"]["properties"][key]["pattern"]
    prefixes = ("", "n", "u", "µ", "m", "M", "k", "K", "G", "T", "Ki", "mi", "Ti", "x")
    endings = ("", "s", "S", "sec", "in", "b", "B", "Bytes", "bit", "Bit/s", "bits/s", "bps", "Bps", "b/s", "B/s", "%")
    for parts in itertools.product(("10", "1.5", "2e1", "1_0", "-1", ""), ("", " "), prefixes, endings):
        text = "".join(parts)
        try:
            parsed = parse(text) is not None
        except ValueError:
            parsed = False
        assert bool(re.search(pattern, text)) == parsed, text


def test_tooltips_tell_apart_keys_of_one_name():
    def tooltip(section, key):
        return SCHEMA["definitions"][section]["properties"][key]["description"]

    assert "delay" in tooltip("Star", "jitter") and "compute" in tooltip("AllReduceJob", "jitter")
    assert "rank" in tooltip("BulkJob", "hosts") and "link" in SCHEMA["properties"]["hosts"]["description"]
    assert "tensor" in tooltip("AllReduceJob", "bytes") and "flow" in tooltip("BackgroundJob", "bytes")
    assert "retransmission" in tooltip("TcpSection", "rto_min")


def test_init_points_editors_at_a_schema_that_is_there(tmp_path):
    write_example("starter", tmp_path / "mine.yaml")
    named = re.match(r"# yaml-language-server: \$schema=(.*)", (tmp_path / "mine.yaml").read_text())[1]
    assert json.loads((tmp_path / named).read_text()) == SCHEMA
