"""Jobs of kind command and replay, as far as they go without a network."""

import json
import sys
from types import SimpleNamespace

import pytest
from harness import job, write_experiment

import trainbed
from trainbed.core.errors import InputError
from trainbed.core.scheme import Scheme
from trainbed.experiment.config.loading import load
from trainbed.hostagent.script.reporter import Posted, ScriptReporter
from trainbed.studies.batch.point import make_point
from trainbed.system.messages import Mailboxes
from trainbed.workloads.recording import Mark, typical_iteration

STAR = {"kind": "star", "hosts": 3, "rate": "10Gbit/s", "delay": "1us"}


def marks(*entries):
    return [{"compute": f"{time}ms", "then": then, **more} for time, then, more in entries]


def write_profile(folder, *ranks):
    profile = {"format": 1, "kind": "script", "device": "a GPU", "iterations": 3, "ranks": ranks}
    (folder / "p.json").write_text(json.dumps(profile, indent="\t"))


def experiment(folder, kind="command", hosts=(0, 1), top=None, **keys):
    (folder / "train.py").touch()
    return write_experiment(folder, topology=STAR, jobs=[job("a", kind, hosts, **keys)], **(top or {}))


def predicted(file):
    return trainbed.predict(file).summary["jobs"]["a"]["iteration_s"][-1]


BUCKET = {"bytes": "25MB"}  # 20 ms between two ranks
DDP = marks((10, "forward", {}), (5, "allreduce", BUCKET), (30, "allreduce", BUCKET), (1, "backward", {}))
DDP += marks((2, "optimizer", {}))


@pytest.mark.parametrize("keys", [{"kind": "replay"}, {"command": [sys.executable, "train.py"]}])
def test_only_the_last_bucket_is_not_hidden(tmp_path, keys):
    write_profile(tmp_path, DDP, DDP)
    time = predicted(experiment(tmp_path, profile="p.json", iterations=3, **keys))
    assert time == pytest.approx((10 + 5 + 30 + 20 + 1 + 2) / 1000, rel=0.03)


def test_a_replayed_stage_waits_for_its_input(tmp_path):
    def message(peer):
        return {"bytes": "8B", "peer": peer}

    first = marks(
        (10, "send", message(1)), (0, "receive", message(1)), (0, "wait", {"awaits": 1}), (7, "optimizer", {})
    )
    last = marks((0, "receive", message(0)), (0, "wait", {"awaits": 0}), (20, "send", message(0)), (1, "optimizer", {}))
    write_profile(tmp_path, first, last)
    assert predicted(experiment(tmp_path, "replay", profile="p.json", iterations=3)) == pytest.approx(0.037, rel=0.01)


def test_a_profile_is_the_commonest_iteration_with_median_times():
    def iteration(time, then="optimizer"):
        return [(Mark(time, then),)]

    assert typical_iteration([iteration(1), iteration(90), iteration(5, "barrier"), iteration(3)]) == (
        ((Mark(3, "optimizer"),),),
        3,
    )


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (DDP[1:2] + DDP[3:], "do not make the same collectives"),
        (marks((1, "send", {"bytes": "1B", "peer": 0})) + DDP, "is not what that rank receives"),
        (marks((1, "send", {"bytes": "1B", "peer": 7})), "not in the job"),
        (marks((1, "alreduce", {})), "Did you mean 'allreduce'"),
        (marks((1, "wait", {"awaits": 0})), r"p.json:\d+: ranks\[1\]\[0\].awaits"),
    ],
)
def test_a_profile_that_would_hang_is_refused(tmp_path, other, message):
    write_profile(tmp_path, DDP, other)
    with pytest.raises(InputError, match=message):
        load(experiment(tmp_path, "replay", profile="p.json", iterations=1))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"command": "torchrun --nproc-per-node 2 train.py"}, "in place of torchrun"),
        ({"command": "python -m torch.distributed.run train.py"}, "in place of torch.distributed.run"),
        ({"command": "python -u trian.py"}, "no script 'trian.py'"),
        ({"command": "python -uI train.py"}, "-I would hide"),
        ({"command": "no-such-program"}, "no program 'no-such-program'"),
        ({"command": "python 'train.py"}, "not closed"),
        ({"compute": "1ms", "gpu": "A100"}, "Keep one of the two"),
        ({"writable": "absent"}, "no folder"),
        ({"profile": "p.json", "hosts": (0, 1, 2)}, "--ranks 3"),
        ({"top": {"scale": 2}}, "kind: replay"),
    ],
)
def test_a_bad_command_job_is_explained(tmp_path, keys, message):
    write_profile(tmp_path, DDP, DDP)
    with pytest.raises(InputError, match=rf"experiment.yaml:\d+: .*{message}"):
        load(experiment(tmp_path, **{"command": [sys.executable, "train.py"]} | keys))


@pytest.mark.parametrize(
    ("kind", "peer", "group", "is_heard"),
    [
        ("receive", 1, None, False),
        ("receive", 2, None, True),
        ("receive", None, None, True),  # from any rank
        ("receive", None, (0, 1), False),
        ("broadcast", 1, None, True),
        ("broadcast", 1, (0, 1), False),
    ],
)
def test_a_scheme_hears_of_what_may_leave_the_host(tmp_path, kind, peer, group, is_heard):
    class Listening(Scheme):
        def on_transfer_ended(self, event):
            return ()

    (script,) = load(experiment(tmp_path, hosts=(0, 0, 1), command=[sys.executable, "train.py"])).plan.jobs
    heard = []
    mail = Mailboxes(None, None, {"h0": SimpleNamespace(post=heard.append)}, {("a", 0): None})
    ScriptReporter(script, 0, mail, Listening).end(Posted(kind, peer, 8, group, 0), 0)
    assert len(heard) == is_heard


def test_a_script_without_a_profile_is_not_predicted(tmp_path):
    with pytest.raises(InputError, match="trainbed profile"):
        predicted(experiment(tmp_path, command="train.py", compute="1ms"))


def test_a_point_runs_from_elsewhere_and_changes_with_the_script(tmp_path):
    write_profile(tmp_path, DDP, DDP)
    file = experiment(tmp_path, command=[sys.executable, "train.py"], profile="p.json")
    point = make_point("", load(file))
    for name, content in point.files:
        (tmp_path / "elsewhere" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "elsewhere" / name).write_bytes(content)
    (tmp_path / "p.json").rename(tmp_path / "moved.json")
    moved = tmp_path / "elsewhere" / "experiment.yaml"
    assert make_point("", load(moved)).name == point.name
    (tmp_path / "helper.py").write_text("RATE = 2")
    assert make_point("", load(moved)).name != point.name
