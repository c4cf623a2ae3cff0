"""ByteScheduler and a user's own order of gradients, against timelines worked out by hand."""

import pytest
from harness import goodput, job, write_experiment

from trainbed import predict
from trainbed.core.errors import InputError
from trainbed.experiment.config.loading import load
from trainbed.workloads.program import Kind

STAR = {"kind": "star", "hosts": 4, "rate": "1Gbit/s", "delay": "1us", "mtu": 1500}
RATE = goodput(1e9, 1500) / 8 / (1 + 66 / 2 / 1514)  # every second frame of the other direction has an ACK
UNIT = 4 * round(RATE * 0.010 / 4)  # the bytes that two ranks sum in 10 ms
MS = 10**6
# The back layer's 12 units are ready after 10 ms, and the front layer's one after 45 ms.
PROFILE = {
    "layers": {"name": ["front", "back"], "forward_ns": [100 * MS, 10 * MS]},
    "gradients": {"elements": [3 * UNIT, UNIT // 4], "wait_ns": [10 * MS, 35 * MS], "layer": [1, 0]},
}
LAYERED = job("a", "allreduce", [0, 1], profile=PROFILE, iterations=3)


def written(folder, partition=1, credit=1, **keys):
    schemes = {"bytescheduler": {"partition": f"{partition * UNIT:.0f}B", "credit": f"{credit * UNIT:.0f}B"}}
    usual = {"topology": STAR, "scheme": "bytescheduler", "schemes": schemes, "control_delay": "0s", "jobs": [LAYERED]}
    return write_experiment(folder, **usual | keys)


def milliseconds(file, name="a"):
    return 1000 * predict(file).summary["jobs"][name]["iteration_s"][-1]


@pytest.mark.parametrize(
    ("keys", "theory"),
    [
        ({"scheme": "dctcp"}, 110 + 10 + 130),
        ({}, 60 + 110),  # the front layer follows the partition under way, from 50 to 60 ms
        ({"credit": 3}, 80 + 110),  # and two more that were released
        ({"credit": 13}, 140 + 110),  # nothing is left to overtake
        ({"partition": 6, "credit": 6}, 80 + 110),
        ({"control_delay": "4ms"}, 10 + 13 * 14 + 10),  # stop and wait, until the back layer is the last to come
        ({"control_delay": "4ms", "credit": 2}, 74 + 110),  # credit hides the delay
    ],
)
def test_an_iteration_takes_what_the_timeline_says(tmp_path, keys, theory):
    assert milliseconds(written(tmp_path, **keys)) == pytest.approx(theory, rel=0.015)


@pytest.mark.parametrize("keys", [{"model": "resnet50"}, {"model": "gpt2", "dtype": "bf16"}])
def test_it_does_the_same_work_as_ddp_and_uses_nothing_before_it_is_there(tmp_path, keys):
    file = written(tmp_path, 3, 9, jobs=[job("a", "allreduce", range(4), iterations=1, **keys)], control_delay="1ms")
    ddp, ordered = (load(file, scheme=scheme).plan.jobs[0] for scheme in ("dctcp", "bytescheduler"))
    assert ordered.compute_time(0) == ddp.compute_time(0)
    assert sum(step.bytes for step in ordered.programs[0]) == sum(step.bytes for step in ddp.programs[0])
    rows = (row for row in predict(file).steps if row["rank"] == 0)
    steps = [row | {key: float(row[key]) for key in ("start_s", "end_s")} for row in rows]
    sums = [row for row in steps if row["kind"] == Kind.ALLREDUCE]
    backward = next(row["start_s"] for row in steps if row["label"] == "backward 0")
    training, sent = load(file).experiment.jobs[0].training_step(), 0
    for row in sums:
        sent += row["bytes"]
        made, time = 0, backward
        for gradient in training.gradients:
            time += gradient.wait / 1e9
            made += gradient.elements * training.element_bytes * (time <= row["start_s"] + 1e-6)
        assert sent <= made
    for row in (row for row in steps if row["label"].startswith("forward")):
        needed = sum(layer.elements for layer in training.layers[: int(row["label"].split()[1]) + 1])
        assert sum(r["bytes"] for r in sums if r["end_s"] <= row["start_s"]) >= needed * training.element_bytes


def test_scale_keeps_the_order_and_the_time(tmp_path):
    assert milliseconds(written(tmp_path, credit=3, scale=2)) == pytest.approx(190, rel=0.015)


def test_the_account_counts_partitions_and_keeps_the_rest(tmp_path):
    file = written(tmp_path, jobs=[LAYERED | {"assumed": "1s"}])
    ddp, ordered = (load(file, scheme=scheme).plan.jobs[0] for scheme in ("dctcp", "bytescheduler"))
    assert "in 2 buckets" in ddp.findings[0].text and "in 13 partitions" in ordered.findings[0].text
    assert ordered.details == ddp.details | {"training": ddp.details["training"] | {"buckets": [UNIT] * 13}}


def test_a_note_warns_of_partitions_that_scale_makes_small(tmp_path):
    notes = (predict(written(tmp_path, scale=scale)).summary["notes"] for scale in (2, 4))
    assert [any("can hide the scheme's gain" in note for note in own) for own in notes] == [False, True]


def test_jobs_without_layers_run_as_under_dctcp_and_a_note_says_so(tmp_path):
    passes = {"forward": "1ms", "backward": "2ms", "activation": "1MB", "microbatches": 2, "iterations": 2}
    jobs = [job("a", "allreduce", [0, 1], bytes="4MB", iterations=2), job("b", "pipeline", [1, 2], **passes)]
    jobs.append(LAYERED | {"name": "c", "sharding": "zero2"})
    ours, theirs = (predict(written(tmp_path, jobs=jobs), scheme=name).summary for name in ("bytescheduler", "dctcp"))
    assert ours["jobs"] == theirs["jobs"]
    assert any("cannot reorder jobs 'a', 'b', 'c'" in note for note in ours["notes"])


@pytest.mark.parametrize(("keys", "words"), [({"credit": 0.5}, "lets no partition go"), ({"partition": 1e-4}, "small")])
def test_bad_parameters_are_refused(tmp_path, keys, words):
    with pytest.raises(InputError, match=words):
        load(written(tmp_path, **keys))


def own_order(folder, body):
    return written(folder, scheme_source=f"class Mine(Scheme):\n  def order_gradients(self, backward):\n    {body}")


def test_a_users_scheme_can_order_gradients(tmp_path):
    file = own_order(tmp_path, "return [Partition({i: backward.gradients[i].bytes}) for i in (1, 0)]")
    assert milliseconds(file) == pytest.approx(45 + 130 + 10, rel=0.015)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("yield Partition({0: backward.gradients[0].bytes})", f"0 of the {UNIT} bytes of gradient 1"),
        ("yield Partition({2: 4})", "Use 0 to 1"),
        ("yield Partition({0: 3})", "multiple of 4"),
        ("yield Partition({0: 4}, after=0)", "an earlier one"),
        ("yield Partition({0: 4}, delay=-1)", "the delay -1"),
        ("yield 0", "Yield partitions"),
        ("yield 1 / 0", "ZeroDivisionError"),
    ],
)
def test_an_impossible_order_is_refused(tmp_path, body, words):
    with pytest.raises(InputError, match=words):
        load(own_order(tmp_path, body))


def test_enough_credit_hides_a_delay_that_is_longer_than_a_partition(tmp_path):
    assert milliseconds(written(tmp_path, credit=13, control_delay="30ms")) == pytest.approx(30 + 250, rel=0.015)
