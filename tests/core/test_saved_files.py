"""Every reader of users' files: other ways to save a file change nothing, and what is doubtful is refused."""

import random
import re
from datetime import UTC, datetime

import pytest
from reader_samples import EXPERIMENT, SAMPLES

from trainbed.core.documents import read_text
from trainbed.core.errors import InputError
from trainbed.experiment.config.loading import load

YAML = ("experiment", "clusters", "network")
HEADED = ("trace", "throughputs", "prices", "instances", "round trips", "edge list", "links")
TABLES = (*HEADED, "bk.log")
WORDS = "leaf-spine virtual hedera measured openflow h0 h2 allreduce pipeline spread ring background script fp16 model"


def in_capitals(text):
    """Its keys, and the words that are choices. `mine` is a label of the user's."""
    text = re.sub(r'\b(?!mine)\w+(?="?:)', lambda key: key[0].upper(), text)
    return re.sub(rf"\b({'|'.join(WORDS.split())})\b", lambda word: word[0].upper(), text)


def harmless_changes(name):
    changes = [lambda text: text.replace("\n", "\n\n"), lambda text: text.rstrip("\n")]
    if name in (*YAML, "model profile", "script profile"):
        changes.append(in_capitals)
    if name in YAML:
        changes += [lambda text, rate=rate: text.replace("10Gbit/s", rate) for rate in ("10G", "10 Gbps")]
        changes.append(lambda text: re.sub(r"(?m)(\d)\.(\d+\w*)$", r"\1,\2", text))
        changes.append(lambda text: f"# A title\n{text}")
    if name == "containerlab":
        changes.append(
            lambda text: re.sub(r"topology|nodes|links|kind|linux|endpoints|mtu", lambda w: w[0].upper(), text)
        )
    if name == "gavel trace":
        changes.append(lambda text: text.replace("\t", ";").replace("0.5", "0,5"))
        changes.append(lambda text: text.replace("\t", ","))
    if name == "simai":
        changes.append(lambda text: f"Measured in March\n\n{text}")
    if name in HEADED:
        changes.append(lambda text: text.partition("\n")[0].upper() + "\n" + text.partition("\n")[2])
    if name in TABLES:
        changes += [lambda text, mark=mark: text if ";" in text else text.replace(",", mark) for mark in ";\t"]
        changes.insert(0, lambda text: text.replace(",", ";").replace(".", ","))
        changes.append(lambda text: f"Measured in March\n\n{text}")
    return changes


@pytest.mark.parametrize("name", SAMPLES)
def test_other_ways_to_save_a_file_give_the_same_result(tmp_path, name):
    sample, draws, changes = SAMPLES[name], random.Random(name), harmless_changes(name)
    clean = sample.result(tmp_path)
    assert clean
    mixes = [[change for change in changes if draws.random() < 0.5] for _ in range(6)]
    for chosen in [[change] for change in changes] + mixes:
        text = sample.text
        for change in chosen:
            text = change(text)
        encoding = draws.choice(("utf-8", "utf-8-sig", "utf-16", "cp1252"))
        saved = text.replace("\n", draws.choice(("\n", "\r\n", "\r"))).encode(encoding)
        assert sample.result(tmp_path, saved) == clean, saved


@pytest.mark.parametrize("text", ["é", "a,é\n", "naïve,Müller,€5\n", "delay: 5µs\n", "Zoë\u2019s job", "0 1\n"])
def test_short_texts_are_read_exactly_in_each_encoding(tmp_path, text):
    saved = [text.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "cp1252")]
    saved += [f"\ufeff{text}".encode(encoding) for encoding in ("utf-16-le", "utf-16-be")]
    for raw in saved:
        (tmp_path / "t").write_bytes(raw)
        assert read_text(tmp_path / "t") == text


@pytest.mark.parametrize("stray", [b"\xe9", b"\x81"])
def test_a_stray_byte_does_not_cost_the_first_heading(tmp_path, stray):
    saved = "due_in,name,arrival,gpus,duration\n7,a,0,1,5\n9,b".encode("utf-8-sig") + stray + b",1,1,5\n"
    assert [job["deadline"] for job in SAMPLES["trace"].result(tmp_path, saved)] == [7, 10]


@pytest.mark.parametrize(("saved", "line"), [("a,b\n".encode("utf-16-le"), 1), (b"a,b\n1,2\n\0\0\0", 3)])
def test_what_is_not_text_is_refused_with_its_line(tmp_path, saved, line):
    with pytest.raises(InputError, match=rf"t.csv:{line}: it is not text.* Save it as UTF-8"):
        SAMPLES["trace"].result(tmp_path, saved)


def test_assignments_may_be_in_any_case_and_users_own_names_keep_theirs(tmp_path):
    (file := tmp_path / "e.yaml").write_text(EXPERIMENT)
    plain = ["jobs.b.forward=1.5ms", "hosts.h1={rate: 1Gbit/s}", "schemes.mine.demand=natural"]
    typed = ["Jobs.b.Forward=1,5 ms", "HOSTS.H1={Rate: 1G}", "Schemes.mine.Demand=Natural"]
    assert load(file, sets=typed).experiment == load(file, sets=plain).experiment != load(file).experiment
    script = "{Name: Mine, Kind: Command, Hosts: [h0, h1], Command: [echo], Env: {EPOCHS: 2, epochs: 3}}"
    (job,) = load(file, sets=[f"jobs=[{script}]", "jobs.Mine.env.Seed=1"]).experiment.jobs
    assert (job.name, job.env) == ("Mine", {"EPOCHS": "2", "epochs": "3", "Seed": "1"})


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("experiment", "  delay:", "  Rate: 1G\n  delay:", "e.yaml:8: 'Rate' is already set on line 7"),
        ("experiment", "demand: measured", "demand: measured, Demand: natural", "`demand` is already set"),
        ("experiment", "1.5\n", "1,500\n", "gpu_slowdown: the comma in '1,500' could mark decimals or thousands"),
        ("experiment", "backward: 2ms", "backward: 2,5ms", "a comma ends a value"),
        ("experiment", "1.5\n", "nan\n", "not a number"),
        ("experiment", "n: 2.5", "n: inf", "not a number"),
        ("experiment", "20MB", "-20MB", "negative"),
        ("experiment", "scheme: mine", 'scheme: "a\\0.py:A"', "has a NUL character"),
        ("experiment", "scheme: mine", f"cc: {'a' * 300}.c", "is too long"),
        ("experiment", "café", '"caf\\ud800"', "not a valid character"),
        ("clusters", "count: 16", "count: 16\n        COUNT: 8", "already set"),
        ("clusters", "10Gbit/s", "10GB/s", "bits or bytes"),
        ("clusters", "20GB", "-20GB", "negative"),
        ("clusters", "2.5", "9" * 400, "not an amount of dollars"),
        ("model profile", '"dtype"', '"DTYPE": "fp32", "dtype"', "'dtype' stands twice"),
        ("model profile", "5000", "NaN", "NaN where a number belongs"),
        ("model profile", "   20\n", "-20", "out of range"),
        ("script profile", '"device"', '"iterations": 1, "device"', "already set"),
        ("script profile", "4000B", "-4000B", "negative"),
        ("sailor", '"2":', '"1": [1, 1, 1], "2":', "'1' stands twice"),
        ("sailor", "0.02", "Infinity", "Infinity where a number belongs"),
        ("gavel throughputs", '"null"', '"null": 1, "null"', "'null' stands twice"),
        ("gavel throughputs", "7.2", "1e999", "the rate inf"),
        ("clusters", "0.02", '"0.02', "Check the quotes, from line 5 on"),
        ("trace", "data\n", "data,note,Note\n", "two columns are named 'note'"),
        ("throughputs", "8.5", "nan", "not a number"),
        ("prices", "A100", "A100,a100", "two columns are named"),
        ("instances", "p2,", "P3,", "already has other GPUs"),
        ("round trips", "30.25", "-30", "negative"),
        ("round trips", "30.25", '"1,234"', "decimals or thousands"),
        ("bk.log", "41.876,", '"41,876",', "decimals or thousands"),
        ("bk.log", ",64", ",-64", "no fp32 tensor has -64 bytes"),
        ("containerlab", "pc2: {kind: linux}", "pc2: {kind: linx}", "l.clab.yml:5: 'pc2' has the unknown kind 'linx'"),
        ("containerlab", "{kind: linux}", "{kind: linux, Kind: srl}", "'Kind' is already set"),
        ("simai", "3 2 0 1 2 H20", "Nodes 32\nPodsize 32", "htsim's parameters"),
        ("gavel throughputs", "{", "// V100\n{", "g.json:1: it is not JSON"),
        ("instances", "p2,K80,1\np3,V100,4\n", "", "it names no instances"),
        ("sacct", "2026-01-01T", "01/02/2026 ", "sacct.txt:2: Submit: a date may begin with the month or the day"),
        ("edge list", "weight", "Target", "two columns named 'target'"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_ambiguous_or_no_amount_is_refused_with_its_cause(tmp_path, name, old, new, cause):
    sample = SAMPLES[name]
    with pytest.raises(InputError, match=re.escape(cause)):
        sample.result(tmp_path, sample.text.replace(old, new, 1))


def priced(folder, delimiter, *prices):
    rows = [f"{hour}h{delimiter}{price}" for hour, price in enumerate(prices)]
    return [price for _, price in SAMPLES["prices"].result(folder, "\n".join([f"time{delimiter}A100", *rows]))]


def timed(folder, delimiter, *times):
    rows = zip(("from", "paris", "paris", "tokyo"), ("to", "tokyo", "oslo", "oslo"), ("rtt_ms", *times), strict=True)
    return SAMPLES["round trips"].result(folder, "\n".join(map(delimiter.join, rows)))


@pytest.mark.parametrize("delimiter", ";\t")
@pytest.mark.parametrize("mark", ".,")
def test_a_columns_range_tells_decimals_from_thousands(tmp_path, delimiter, mark):
    assert priced(tmp_path, delimiter, f"3{mark}065", f"$3{mark}125", "4") == [3.065, 3.125, 4]
    assert timed(tmp_path, delimiter, f"210{mark}512", f"1{mark}240", "30") == [210_512_000, 1_240_000, 30_000_000]


@pytest.mark.parametrize(
    ("read", "cells"),
    [
        (priced, ("1.200", "950")),
        (priced, ("1.200", "3,065")),
        (priced, ("1.200", "3,5")),
        (timed, ("1.240", "3.100", "2")),
        (timed, ("4.240", "950", "800")),
        (timed, ("210.512 us", "30.250 us", "1.240 us")),
    ],
)
def test_a_mark_that_the_range_leaves_open_is_refused(tmp_path, read, cells):
    with pytest.raises(InputError, match=r"decimals or thousands. Write '\d+\.\d{3}0' for decimals, or '\d+'"):
        read(tmp_path, "\t", *cells)


@pytest.mark.parametrize(
    "dates",
    [
        ("12/01/2026 00:30", "13/01/2026 15:00"),
        ("1/12/2026 12:30 AM", "1/13/2026 3:00:00 PM"),
        ("12.01.2026 0:30:00", "13.01.2026 15:00:00"),
        ("12 Jan 2026 00:30", "January 13, 2026 15:00"),
    ],
)
def test_a_spreadsheets_dates_are_read_where_their_order_is_clear(tmp_path, dates):
    ours = "arrival;gpus;duration\n{};1;5\n{};1;5"
    slurm = "JobID|Submit|Elapsed|AllocTRES\n1|{}|05:00|gres/gpu=1\n2|{}|05:00|gres/gpu=1"
    for text in ours, slurm:
        assert [job["arrival"] for job in SAMPLES["trace"].result(tmp_path, text.format(*dates))] == [0, 38.5 * 3600]
        with pytest.raises(InputError, match="dates of both kinds"):
            SAMPLES["trace"].result(tmp_path, text.format("13/01/2026", "01/14/2026"))


@pytest.mark.parametrize("date", ["2026-01-13 15.30", "13.01.2026 15.30", "13/01/26 15:30", "31/02/2026"])
def test_a_date_that_could_be_misread_is_refused(tmp_path, date):
    with pytest.raises(InputError, match=rf"arrival is not .*2026-01-31T09:00:00 .*t.csv:4: '{date}'"):
        SAMPLES["trace"].result(tmp_path, f"arrival,gpus,duration\n2026-01-12,1,5\n2026-01-13,1,5\n{date},1,5\n")


def test_a_stray_quote_in_a_title_hides_no_rows(tmp_path):
    sample = SAMPLES["trace"]
    assert sample.result(tmp_path, f'"Jobs of March\n{sample.text}') == sample.result(tmp_path)


def test_flow_sizes_may_have_spaces_between_thousands(tmp_path):
    assert SAMPLES["flow sizes"].result(tmp_path, "2 000;0,25\n1 000 000;1\n") == [(2000, 0.25), (1_000_000, 1)]


@pytest.mark.parametrize("point", ["<100 0.15", "l00,15%", "NaN 0"])
def test_a_faulty_first_flow_size_is_not_taken_for_a_title(tmp_path, point):
    with pytest.raises(InputError, match=r"sizes.txt:2: '.+' is not a size"):
        SAMPLES["flow sizes"].result(tmp_path, f"Figure 4\n{point}\n2000 1\n")


def test_a_price_table_may_name_its_months(tmp_path):
    sample = SAMPLES["prices"]
    assert sample.result(tmp_path, sample.text.replace("2025-03-03", "3 Mar 2025")) == sample.result(tmp_path)


def test_a_price_table_may_have_years_of_two_digits(tmp_path):
    prices = SAMPLES["prices"].result(tmp_path, "date,A100\n2/13/20 9:00 PM,1\n")
    assert prices == [(datetime(2020, 2, 13, 21, tzinfo=UTC).timestamp(), 1)]


def test_letter_case_makes_no_other_region(tmp_path):
    sample = SAMPLES["clusters"]
    second = "  - {name: b, region: east, gpus: [{type: T4, count: 8, price: 1}]}\n"
    clean = sample.result(tmp_path, sample.text + second)
    assert sample.result(tmp_path, sample.text + second.replace("east", "East")) == clean


def test_speeds_under_no_heading_are_not_dropped(tmp_path):
    with pytest.raises(InputError, match=r"p.csv:2: column 2: '6.5' has no heading"):
        SAMPLES["throughputs"].result(tmp_path, "global_batch_size,,2\n64,6.5,8.5\n")
