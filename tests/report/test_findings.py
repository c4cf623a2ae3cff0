"""Findings decide a result's status and the command's exit status, and none is dropped."""

import json

import pytest
from harness import job, trainbed, write_experiment

import trainbed as api

DUMBBELL = {"kind": "dumbbell", "hosts": 4, "rate": "1Gbit/s"}


def codes(summary, severity):
    return [(found["code"], found["job"]) for found in summary["findings"] if found["severity"] == severity]


def test_every_job_keeps_its_findings_and_notes_has_their_texts(tmp_path):
    padded = job("a", "allgather", [0, 1, 2], bytes="1001B", iterations=1, count=12, gap="1ms")
    summary = api.predict(write_experiment(tmp_path, topology=DUMBBELL, jobs=[padded])).summary
    assert summary["status"] == "ok" and "reason" not in summary
    assert [name for code, name in codes(summary, "note") if code == "padded-tensor"] == [f"a-{n}" for n in range(12)]
    assert summary["notes"] == [found["text"] for found in summary["findings"]]


@pytest.mark.parametrize(
    ("jobs", "keys", "code"),
    [
        ([job("b", "bulk", [0, 2], bytes="100MB", iterations=1)], {}, "no-iteration"),
        (
            [
                job("b", "allreduce", [0, 2], bytes="100kB", priority=1),
                job("hog", "bulk", [1, 3], bytes="1MB", start="20ms"),
            ],
            {"scheme": "priority"},
            "starved-job",
        ),
        (
            [
                job("a", "bulk", [0, 2], bytes="1MB"),
                job("b", "background", [1, 3], bytes="1GB", load="1kbit/s"),
            ],
            {},
            "silent-job",
        ),
    ],
)
def test_a_doubt_makes_the_prediction_untrustworthy_and_the_command_exit_3(tmp_path, jobs, keys, code):
    file = write_experiment(tmp_path, topology=DUMBBELL, jobs=jobs, duration="100ms", **keys)
    process = trainbed("predict", file, "--json")
    summary = json.loads(process.stdout)
    assert (process.returncode, summary["status"]) == (3, "untrustworthy")
    assert (code, "b") in codes(summary, "untrustworthy")
    assert "job 'b'" in summary["reason"] and summary["reason"] in process.stderr


def test_the_reason_is_short_and_the_findings_are_whole(tmp_path):
    slow = job("a", "bulk", [0, 2], bytes="100MB", iterations=1, count=9)
    summary = api.predict(write_experiment(tmp_path, topology=DUMBBELL, jobs=[slow], duration="10ms")).summary
    assert codes(summary, "untrustworthy") == [("no-iteration", f"a-{n}") for n in range(9)]
    assert summary["reason"].endswith("and 4 more, in `findings`")
