"""Every reader of users' files: a damaged file gives the right numbers, or a refusal that names the cause."""

import csv
import random
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import networkx as nx
import numpy as np
import pytest
from reader_samples import EXPERIMENT, SAMPLES

from trainbed.core.errors import InputError
from trainbed.core.units import parse_rate, parse_time
from trainbed.experiment.config.loading import load

# What may come to stand in a number's place, and what it means there.
NUMBERS = {"3": 3, "03": 3, "+3": 3, "3.0": 3, "3.": 3, "3e0": 3, "30e-1": 3, "٣": 3, "0": 0, "1e-999": 0}
NUMBERS |= {"2.25": 2.25, "2,25": 2.25, "9" * 30: 1e30}
NO_NUMBERS = (
    *"\0\t\n\"'\\,;:|-#&*!%[]{}. é²",
    *(
        "",
        "-1",
        "nan",
        "NaN",
        "inf",
        "-Infinity",
        "1e999",
        "9" * 400,
        "9" * 5000,
        "1,234",
        "3x3",
        "3 3",
        "0x3",
        "3.3.3",
    ),
    *("true", "[]", "{}", "[[1]]", '{"a": 1}', "*ends", "<<", '"\\ud800"', '"\\UFFFFFFFF"', '"\\0"', "\ufeff"),
    *("x" * 1300, "x " * 650),
)
BREAKS_A_LINE = (*"\n#[]{}",)  # then a parser may notice only on a later line


class Amount(NamedTuple):
    """A number in a sample."""

    words: str  # a pattern for what a message may name in place of its line
    marked: str  # where it first stands, with the number between < and >
    read: Callable  # gives the number from a reader's result, in the sample's unit
    meanings: Mapping[str, float] = {}  # of texts that the format gives one of their own

    def find(self, text):
        before, number, after = map(re.escape, re.split("[<>]", self.marked))
        return re.search(f"{before}(?P<number>{number}){after}", text)


class Assignment(NamedTuple):
    """A sample for `--set`."""

    text: str
    file: str = "--set"

    def result(self, folder, text):
        (folder / "e.yaml").write_text(EXPERIMENT)
        return load(folder / "e.yaml", sets=[text]).experiment.resolved()


def link(index, key, unit=1):
    return lambda links: getattr(links[index][-1], key) / unit


def job(index, key):
    return lambda jobs: jobs[index][key]


def first_rate(tables):
    """Iterations a second, of the first model, GPU type, count and batch."""
    for key in (0, "tables", 0, 0, "times", 0, 0):
        tables = tables[key] if key else next(iter(tables.values()))
    return 1 / tables


TEXTS = SAMPLES | {
    "--set list": Assignment("jobs.b.forward=[1ms, 4ms]"),
    "--set mapping": Assignment("hosts.h1={rate: 1G, mtu: 1500}"),
}
AMOUNTS = {
    "experiment": [
        Amount("compute", "compute: <20.5>ms", lambda keys: parse_time(keys["jobs"][0]["compute"]) / 1e6),
        Amount("iterations", "iterations: <8>", lambda keys: keys["jobs"][0]["iterations"]),
        Amount("gpu_slowdown", "gpu_slowdown: <1.5>", lambda keys: keys["jobs"][0]["gpu_slowdown"]),
        Amount("rate", "h2, rate: <10>Gbit/s", lambda keys: parse_rate(keys["events"][0]["rate"]) / 1e9),
    ],
    "--set list": [Amount("forward", " <4>ms", lambda keys: parse_time(keys["jobs"][1]["forward"][1]) / 1e6)],
    "--set mapping": [Amount("h1", "h1={rate: <1>G", lambda keys: parse_rate(keys["hosts"]["h1"]["rate"]) / 1e9)],
    "clusters": [
        Amount("restart", "restart: <1.5>min", lambda market: market["restart_s"] / 60),
        Amount("count", "count: <16>", lambda market: market["pools"][0]["gpus"]),
        Amount("price", "price: <0.02>", lambda market: market["sites"][0]["transfer_price"]),
    ],
    "model profile": [
        Amount("optimizer_ns|number", '"optimizer_ns": <1000>', lambda model: model.optimizer_ns),
        Amount("wait_ns|number", "<5000>", lambda model: model.gradients.wait_ns[0]),
    ],
    "script profile": [Amount("compute", '"compute": "<1.5>ms"', lambda ranks: ranks[0][0].duration / 1e6)],
    # The block also gets the 4 ms of the embedding and the head.
    "sailor": [Amount("layer 1|number", "<0.01>,", lambda layers: layers[0].forward / 1e9 - 0.004)],
    "gavel throughputs": [Amount("rate|number|float|no speeds", '"null": <7.2>', first_rate)],
    "gavel trace": [
        Amount("steps", "\t<5000>\t", lambda jobs: jobs[0]["iterations"] * jobs[0]["gpus"]),
        Amount("gpus", "0.5\t<2>\n", job(0, "gpus")),
    ],
    "links": [Amount("rate", "h0,s0,<10>Gbit/s", link(0, "rate", 1e9))],
    "network": [
        Amount("delay", "delay: <2.5>us", link(0, "delay", 1e3)),
        Amount("rate", "rate: <10>Gbit/s", link(1, "rate", 1e9)),
    ],
    # An empty value leaves containerlab's own MTU.
    "containerlab": [Amount("mtu", ", mtu: <1500>", link(0, "mtu"), dict.fromkeys([*"\t\n, ", "", "[]", "{}"], 9500))],
    "simai": [
        Amount("delay", " <1.5>ms", link(1, "delay", 1e6)),
        Amount("rate", "0 2 <10>Gbit/s", link(0, "rate", 1e9)),
    ],
    "hpcc": [Amount("delay", " <1.5>ms", link(1, "delay", 1e6)), Amount("loss", "ms <0.001>", link(1, "loss"))],
    "sacct": [
        Amount("GPUs", "gres/gpu=<2>", job(0, "gpus"), {"2,25": 2, "1,234": 1}),  # a comma ends a resource
        Amount("Elapsed|GPUs", "|1-<02>:00:00", lambda jobs: jobs[0]["duration"] / 3600 - 24),
    ],
    "trace": [
        Amount("duration", ",<98.5>,", job(0, "duration")),
        Amount("gpus", "0,<4>,", job(0, "gpus")),
        Amount("arrival", "b,<2.25>", job(1, "arrival")),
    ],
    "throughputs": [Amount("iterations_per_s", "<8.5>", first_rate)],
    "prices": [Amount("A100", "03,<3.1>", lambda prices: prices[0][1])],
    "instances": [Amount("GPUs", "V100,<4>", lambda instance: instance[1])],
    "round trips": [Amount("round trip", "oslo,<30.25>", lambda times: times[1] / 1e6)],
    "bk.log": [
        Amount("wait|tensors", "<41.876>", lambda model: model.gradients.wait_ns[1] / 1e3),
        Amount("size", ",<4000>", lambda model: model.gradients.elements[0] * 4),
    ],
    "flow sizes": [
        # Bytes are whole, and a comment leaves the point before in this one's place.
        Amount("size", "\n<2000> ", lambda points: sorted(set(points))[-3][0], {"2.25": 2, "2,25": 2, "#": 0}),
        Amount("share", " <25>\n", lambda points: sorted(set(points))[-3][1] * 100),
    ],
}


def test_every_sample_has_numbers_to_check_and_they_are_read_right(tmp_path):
    assert AMOUNTS.keys() == TEXTS.keys() - {"edge list"}
    for name, amounts in AMOUNTS.items():
        sample = TEXTS[name]
        result = sample.result(tmp_path, sample.text)
        for amount in amounts:
            assert amount.read(result) == pytest.approx(float(amount.find(sample.text)["number"])), amount.marked


def assert_is_short_and_placed(folder, error):
    assert str(error).startswith((str(folder), "--set"))
    assert max(map(len, str(error).splitlines())) <= 1200


def check_number(folder, sample, amount, stray):
    start, end = amount.find(sample.text).span("number")
    try:
        result = sample.result(folder, sample.text[:start] + stray + sample.text[end:])
    except InputError as error:
        assert_is_short_and_placed(folder, error)
        line = sample.text.count("\n", 0, start) + 1
        lines = f"{line}|{line + 1}|{line + 2}" if stray in BREAKS_A_LINE else line
        cause = rf"({re.escape(Path(sample.file).name)}:|line )({lines})\b|{amount.words}|\\ud800|\\U escape"
        assert re.search(cause, str(error).replace(str(folder), "")), (amount.marked, stray[:20])
    else:
        meanings = NUMBERS | amount.meanings
        assert stray in meanings, f"{stray[:20]!r} in {amount.marked!r} is no number, but was accepted"
        assert amount.read(result) == pytest.approx(meanings[stray], rel=1e-9, abs=1e-9), (amount.marked, stray)


@pytest.mark.parametrize("name", AMOUNTS)
def test_a_damaged_number_is_read_as_what_it_says_or_refused_with_its_place(tmp_path, name):
    draws = random.Random(name)
    for stray in (*NUMBERS, *NO_NUMBERS):
        check_number(tmp_path, TEXTS[name], draws.choice(AMOUNTS[name]), stray)


def damaged(text, draws):
    """The new text, and the span of the old in which a number need not be what it was."""
    piece = draws.choice(list(re.finditer(r"[\w.]+|\W", text)))
    before, after = text[: piece.start()], text[piece.end() :]
    match draws.randrange(6):
        case 0:
            return before, piece.start(), len(text)
        case 1:
            lines = text.splitlines(keepends=True)
            repeated = before.count("\n")
            top = "".join(lines[: repeated + 1])
            return top + "".join(lines[repeated:]), len(top), len(text)
        case 2:
            return before + after, *piece.span()
        case 3:
            return before + draws.choice(NO_NUMBERS) + piece[0] + after, piece.start(), piece.start()
        case _:
            return before + draws.choice(NO_NUMBERS) + after, *piece.span()


@pytest.mark.parametrize("name", AMOUNTS)
def test_damage_elsewhere_changes_no_number_or_is_refused(tmp_path, name):
    sample, draws = TEXTS[name], random.Random(name)
    for _ in range(30):
        text, start, end = damaged(sample.text, draws)
        try:
            result = sample.result(tmp_path, text)
        except InputError as error:
            assert_is_short_and_placed(tmp_path, error)
            continue
        for amount in AMOUNTS[name]:
            found = amount.find(sample.text)
            if found.end() < start or end < found.start():
                assert amount.read(result) == pytest.approx(float(found["number"])), (amount.marked, text[:2000])


def test_a_damaged_edge_list_gives_the_graph_that_it_now_describes_or_is_refused(tmp_path):
    sample, draws = SAMPLES["edge list"], random.Random(1)
    headings, _, edges = sample.text.partition("\n")
    for _ in range(60):
        text, _, _ = damaged(edges, draws)
        try:
            graph = sample.result(tmp_path, f"{headings}\n{text}")
        except InputError as error:
            assert_is_short_and_placed(tmp_path, error)
            continue
        lines = [line for line in text.split("\n") if line.strip(" \t,;|") and not line.startswith(("#", "%"))]
        right = nx.Graph((source.strip(), target.strip()) for source, target, *_ in csv.reader(lines))
        assert sorted(np.diff(graph["indptr"])) == sorted(degree for _, degree in right.degree), text[:200]
