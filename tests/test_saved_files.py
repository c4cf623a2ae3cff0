"""Every reader of users' files: other ways to save a file change nothing, and damage never gives a traceback."""

import random
import re
from contextlib import suppress

import pytest
from reader_samples import EXPERIMENT, SAMPLES

from trainbed.core.errors import InputError
from trainbed.experiment.loading import load

YAML = ("experiment", "clusters")
HEADED = ("trace", "throughputs", "prices", "instances", "round trips", "edge list")
TABLES = (*HEADED, "bk.log")
STRAY = (
    *"\0\t\n\"'\\,;:|-#&*!%[]{}. é²٣",
    *("", "0", "-1", "nan", "NaN", "inf", "-Infinity", "1e999", "1e-999", "9" * 30, "9" * 400, "9" * 5000, "1,234"),
    *("null", "true", "[]", "{}", "[[1]]", '{"a": 1}', "*ends", "<<", '"\\ud800"', '"\\UFFFFFFFF"', '"\\0"', "\ufeff"),
)
WORDS = "leaf-spine virtual hedera measured openflow h0 h2 allreduce pipeline spread ring background script fp16 model"


def in_capitals(text):
    """Its keys, and the words that are choices. `mine` is a label of the user's."""
    text = re.sub(r'\b(?!mine)\w+(?="?:)', lambda key: key[0].upper(), text)
    return re.sub(rf"\b({'|'.join(WORDS.split())})\b", lambda word: word[0].upper(), text)


def harmless_changes(name):
    changes = [lambda text: text.replace("\n", "\n\n"), lambda text: text.rstrip("\n")] * (name != "gavel trace")
    if name in (*YAML, "model profile", "script profile"):
        changes.append(in_capitals)
    if name in YAML:
        changes += [lambda text, rate=rate: text.replace("10Gbit/s", rate) for rate in ("10G", "10 Gbps")]
        changes.append(lambda text: re.sub(r"(?m)(\d)\.(\d+\w*)$", r"\1,\2", text))
        changes.append(lambda text: f"# A title\n{text}")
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
        encoding = draws.choice(("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"))
        saved = text.replace("\n", draws.choice(("\n", "\r\n", "\r"))).encode(encoding)
        assert sample.result(tmp_path, saved) == clean, saved


def damaged(text, draws):
    pieces = re.findall(r"[\w.]+|\W", text)
    values = [index for index, piece in enumerate(pieces) if piece[0].isalnum()]
    place, anywhere = draws.choice(values), draws.randrange(len(pieces))
    match draws.randrange(8):
        case 0:
            del pieces[anywhere : anywhere + draws.choice((1, 3, 10**6))]
        case 1:
            pieces.insert(anywhere, draws.choice(STRAY))
        case 2:
            pieces[place] = pieces[draws.choice(values)]
        case 3:
            lines = text.splitlines(keepends=True)
            pieces = [*lines[: (line := draws.randrange(len(lines))) + 1], *lines[line:]]
        case _:
            pieces[place] = draws.choice(STRAY)
    return "".join(pieces)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_gives_a_result_or_a_message(tmp_path, name):
    sample, draws = SAMPLES[name], random.Random(name)
    for _ in range(80):
        with suppress(InputError):
            sample.result(tmp_path, damaged(sample.text, draws))


def test_a_damaged_assignment_gives_a_result_or_a_message(tmp_path):
    (file := tmp_path / "e.yaml").write_text(EXPERIMENT)
    draws, sets = random.Random(1), ("jobs.b.forward=[1ms, 3ms]", "hosts.h1={rate: 1G}", "schemes.mine.demand=natural")
    for _ in range(40):
        with suppress(InputError):
            load(file, sets=[damaged(draws.choice(sets), draws)])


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
        ("trace", "data\n", "data,note,Note\n", "two columns are named 'note'"),
        ("throughputs", "8.5", "nan", "not a number"),
        ("prices", "A100", "A100,a100", "two columns are named"),
        ("instances", "p2,", "P3,", "already has other GPUs"),
        ("round trips", "30.25", "-30", "negative"),
        ("round trips", "30.25", '"1,234"', "decimals or thousands"),
        ("bk.log", "41.876,", '"41,876",', "decimals or thousands"),
        ("bk.log", ",64", ",-64", "no fp32 tensor has -64 bytes"),
        ("edge list", "weight", "Target", "two columns named 'target'"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_ambiguous_or_no_amount_is_refused_with_its_cause(tmp_path, name, old, new, cause):
    sample = SAMPLES[name]
    with pytest.raises(InputError, match=re.escape(cause)):
        sample.result(tmp_path, sample.text.replace(old, new, 1))
