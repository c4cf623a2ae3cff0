"""On the virtual clock a run follows from its file and seed alone."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import job, run_experiment

CONTENDING = {
    "topology": {"kind": "dumbbell", "hosts": 4, "buffer": "400kB"},
    "jobs": [
        job("a", "allreduce", [0, 2], bytes="8MB", compute="2ms", iterations=5),
        job("b", "pipeline", [1, 3], microbatches=4, forward="1ms", backward="2ms", activation="3MB", iterations=2),
    ],
}
PLAIN = [job("a", "bulk", [0, 2], bytes="8MB", iterations=5), job("b", "bulk", [1, 3], bytes="3MB", iterations=8)]
EXPERIMENTS = {
    "dctcp": CONTENDING | {"scheme": "dctcp"},
    "bbr": CONTENDING | {"scheme": "bbr", "jobs": PLAIN},  # BBR draws on the kernel's random numbers
}
AGAIN = "a folder, with a long and awkward name (é)"
WATCHING = {"capture": ["h0", "h3", "s0:s1", "h1:s0", "s1:h2", "openflow"], "sample_interval": "37us"}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The first runs go one at a time. The rest go at once, and so make the machine busy for each other."""
    folder = tmp_path_factory.mktemp("repeats")

    def run(scheme, name, **keys):
        return run_experiment(folder / scheme / name, **EXPERIMENTS[scheme], **keys)

    first = {(scheme, "first"): run(scheme, "first") for scheme in EXPERIMENTS}
    changes = {("dctcp", "watched"): WATCHING}
    changes |= {(scheme, name): keys for scheme in EXPERIMENTS for name, keys in ((AGAIN, {}), ("other", {"seed": 2}))}
    with ThreadPoolExecutor(len(changes)) as pool:
        later = {key: pool.submit(run, *key, **keys) for key, keys in changes.items()}
    return first | {key: future.result() for key, future in later.items()}


@pytest.mark.parametrize("scheme", EXPERIMENTS)
def test_the_same_seed_repeats_exactly_and_another_differs(runs, scheme):
    first, again, other = (runs[scheme, name] for name in ("first", AGAIN, "other"))
    assert again.summary["jobs"] == first.summary["jobs"]
    assert again.summary["queues"] == first.summary["queues"]
    assert (again.folder / "steps.csv").read_text() == (first.folder / "steps.csv").read_text()
    assert other.times("a") != first.times("a")


def test_watching_a_run_does_not_change_it(runs):
    plain, watched = runs["dctcp", "first"], runs["dctcp", "watched"]
    assert watched.summary["jobs"] == plain.summary["jobs"]
    assert watched.summary["queues"] == plain.summary["queues"]
