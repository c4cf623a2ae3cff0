"""The built-in schemes on every kind of collective, on buckets, and on the events of a user's script."""

from statistics import mean

import pytest
from harness import job, write_experiment

import trainbed as api
from trainbed.controller.schemes import scheme_class
from trainbed.controller.schemes.gsched.backlog import Backlog
from trainbed.core.decisions import SetQueue
from trainbed.core.events import IterationEnded, JobStarted, TransferBegan, TransferEnded
from trainbed.core.scheme import consult, make_half

DUMBBELL = {"kind": "dumbbell", "hosts": 8, "rate": "10Gbit/s"}
SCHEMES = ["gsched", "ideal", "crux", "aalo", "cassini", "pias", "hedera"]
MESH = [job("a", "alltoall", [0, 1, 4], bytes="12B", iterations=1)]


def transfer(event, rank, kind, size, peer=None, time=0.0, iteration=0):
    return event(time, "a", rank, iteration, kind, peer, size)


def script_events():
    """Two buckets and a loss are in flight together, and end in another order."""
    calls = [("broadcast", 10**6, 1), ("allreduce", 3 * 10**6, None), ("allreduce", 6 * 10**6, None)]
    calls += [("allreduce", 4, None), ("barrier", 0, None), ("alltoall", 1, None), ("unheard-of", 5000, None)]
    calls += [(kind, 30_000, 2) for kind in ("reduce", "gather", "scatter")]
    yield JobStarted(0, "a")
    for number in range(4):
        for event, time, order in (TransferBegan, number + 0.5, calls), (TransferEnded, number + 0.9, calls[::-1]):
            yield from (transfer(event, rank, *call, time, number) for call in order for rank in range(3))
        yield from (IterationEnded(number + 1, "a", rank, number, number, 0.7) for rank in range(3))


def halves(plan):
    scheme = scheme_class(plan.scheme.reference)
    arguments = scheme, plan.scheme.parameters, plan.cluster
    return make_half(scheme, *arguments), scheme.host_half and make_half(scheme.host_half, *arguments, "h0")


@pytest.mark.parametrize("name", SCHEMES)
def test_a_scheme_takes_a_scripts_events(plan_of, name):
    controller, host = halves(plan_of(DUMBBELL, scheme=name, jobs=MESH))
    for event in script_events():
        consult(controller, event)
        if host and getattr(event, "rank", 0) == 0:
            consult(host, event)
    if name in ("gsched", "ideal"):
        assert controller.jobs["a"].backlog.left == {}


def test_a_tiny_sum_that_overtakes_a_bucket_does_not_end_it(plan_of):
    backlog = Backlog(plan_of(DUMBBELL, jobs=MESH).cluster.jobs["a"])
    for rank in range(3):
        assert not backlog.active
        backlog.began(transfer(TransferBegan, rank, "allreduce", 3_000_000))
        backlog.began(transfer(TransferBegan, rank, "allreduce", 12))
    for rank in range(3):
        backlog.ended(transfer(TransferEnded, rank, "allreduce", 12))
    assert backlog.active and backlog.left == backlog.usual == dict.fromkeys([(0, 2), (1, 0), (2, 1)], 4_000_000)


def test_aalo_does_not_promote_a_bucket_for_a_tiny_sum_beside_it(plan_of):
    _, host = halves(plan_of(DUMBBELL, scheme="aalo", jobs=MESH))
    assert SetQueue("a", 0, 0, 2) in consult(host, transfer(TransferBegan, 0, "allreduce", 10**8))
    later = [
        item for event in (TransferBegan, TransferEnded) for item in consult(host, transfer(event, 0, "allreduce", 4))
    ]
    assert not any(isinstance(item, SetQueue) for item in later)


def predicted(folder, scheme, jobs, skip):
    summary = api.predict(write_experiment(folder, topology=DUMBBELL, scheme=scheme, jobs=jobs)).summary
    assert summary["status"] == "ok"
    return [mean(item["iteration_s"][skip:]) for item in summary["jobs"].values()]


@pytest.mark.parametrize("scheme", ["gsched", "crux", "cassini"])
def test_jobs_in_buckets_come_to_take_turns(tmp_path, scheme):
    keys = {"model": "resnet50", "batch": 16, "optimizer": "150ms", "iterations": 7}
    jobs = [job("a", "allreduce", [0, 4], **keys), job("b", "allreduce", [1, 5], **keys)]
    (alone,), shared = predicted(tmp_path, "dctcp", jobs[:1], 4), predicted(tmp_path, "dctcp", jobs, 4)
    assert min(shared) > 1.25 * alone
    assert max(predicted(tmp_path, scheme, jobs, 4)) < 1.1 * alone


def test_the_job_with_least_left_of_its_iteration_goes_first_whatever_its_buckets(tmp_path):
    """The long job's buckets are each smaller than the short job's one tensor."""
    long = job("long", "allreduce", [0, 4], model="resnet50", batch=1, bucket="2MB", iterations=3)
    short = job("short", "allreduce", [1, 5], bytes="20MB", start="130ms", iterations=1)
    (alone,) = predicted(tmp_path, "ideal", [short], 0)
    assert predicted(tmp_path, "ideal", [long, short], 0)[1] < 1.1 * alone
