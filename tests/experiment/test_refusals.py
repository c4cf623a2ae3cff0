"""What a refusal suggests and quotes, and names that it must not refuse."""

import json

import pytest
from harness import write_experiment

from trainbed.core.errors import InputError, suggest
from trainbed.experiment.config.loading import load


def loaded(folder, **keys):
    job = {"name": "a", "kind": "allreduce", "ranks": 2, "model": "gpt2", "iterations": 1} | keys
    (file := folder / "e.yaml").write_text(json.dumps({"topology": {"kind": "star", "hosts": 2}, "jobs": [job]}))
    return load(file)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("haeds", "heads"),
        ("head", "heads"),
        ("headds", "heads"),
        ("heafs", "heads"),
        ("cubik", "cubic"),
        ("FatTree", "fat-tree"),
        ("cafe", "Café"),
        ("gtp3-13b", "gpt3-13b"),
    ],
)
def test_a_slip_of_the_hand_is_pointed_out(typed, meant):
    assert suggest(typed, ["other", meant]) == f"Did you mean '{meant}'?"


@pytest.mark.parametrize(
    ("typed", "choices"),
    [
        ("kv_heads", "heads"),
        ("q_heads", "heads"),
        ("microbatch", "microbatches"),
        ("racks", "ranks"),
        ("cpus", "gpus"),
        ("lifo", "fifo"),
        ("dcqcn", "dctcp"),
        ("bbr2", "bbr"),
        ("H20", "H200"),
        ("gpt3-13b", "gpt3-1.3b"),
        ("us-east-3", "us-east-1"),
        ("sitez", "site sites"),
    ],
)
def test_a_word_that_may_mean_something_else_gets_only_the_list(typed, choices):
    assert suggest(typed, choices.split()) == f"Choose from: {', '.join(choices.split())}."


def test_an_unsupported_key_gets_no_suggestion(tmp_path):
    with pytest.raises(InputError, match=r"model.kv_heads: unknown key. Choose from: name, layers"):
        loaded(tmp_path, model={"layers": 2, "hidden": 64, "kv_heads": 8})


@pytest.mark.parametrize("piece", ["x", "x y ", "x\n"])
def test_a_huge_value_leaves_the_place_and_the_remedy(tmp_path, piece):
    with pytest.raises(InputError, match=r"(?s)e.yaml:1: jobs\[0\].iterations: 'x.* Write digits only") as caught:
        loaded(tmp_path, iterations=piece * 20_000)
    assert len(str(caught.value)) <= 6000


@pytest.mark.parametrize("name", ["\U0001f469\u200d\U0001f52c lab", "\u0645\u06cc\u200c\u0631\u0648\u0645", "a\u3000b"])
def test_a_jobs_name_may_have_joiners_and_wide_spaces(tmp_path, name):
    assert loaded(tmp_path, name=name).plan.jobs[0].name == name


@pytest.mark.parametrize("name", ["a\x1b[2J", "a\nb", "a\u2028b", "a\u202eb"])
def test_a_jobs_name_may_not_act_on_a_terminal(tmp_path, name):
    with pytest.raises(InputError, match="control character"):
        loaded(tmp_path, name=name)


@pytest.mark.parametrize(
    "emptied", ["jobs.b.forward=", "jobs.b.hosts=", "jobs.a.ranks=", "duration=", "topology.k=null"]
)
def test_a_key_that_an_option_took_away_is_blamed_on_the_option(tmp_path, emptied):
    stages = {"forward": "1ms", "backward": "2ms", "activation": "1MB", "microbatches": 2}
    jobs = [
        {"name": "a", "kind": "ping", "ranks": 2},
        {"name": "b", "kind": "pipeline", "hosts": ["h0", "h1"], **stages},
    ]
    file = write_experiment(tmp_path, topology={"kind": "fat-tree", "k": 2}, duration="1s", jobs=jobs)
    with pytest.raises(InputError, match=f"^--set {emptied}: .* is missing"):
        load(file, sets=[emptied])


def test_a_key_that_the_file_lacks_is_not_blamed_on_an_option_that_took_another_away(tmp_path):
    job = {"name": "a", "kind": "bulk", "ranks": 2, "iterations": 1}
    file = write_experiment(tmp_path, topology={"kind": "star", "hosts": 2}, jobs=[job])
    with pytest.raises(InputError, match=r"yaml:\d+: jobs\[0\]: `bytes` is missing"):
        load(file, sets=["jobs.a.start="])
