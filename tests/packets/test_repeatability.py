"""On the virtual clock a run follows from its file and seed alone."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from harness import job, run_experiment

LATER = {"cc": "bbr", "start": "70ms"}  # BBR draws on the kernel's random numbers
EXPERIMENT = {
    "topology": {"kind": "dumbbell", "hosts": 4, "buffer": "400kB"},
    "scheme": "dctcp",
    "jobs": [
        job("ring", "allreduce", [0, 2], bytes="8MB", compute="2ms", iterations=5),
        job(
            "stages", "pipeline", [1, 3], microbatches=4, forward="1ms", backward="2ms", activation="3MB", iterations=2
        ),
        job("bbr", "bulk", [0, 2], bytes="8MB", iterations=5, **LATER),
        job("rival", "bulk", [1, 3], bytes="3MB", iterations=8, **LATER),
    ],
}
WATCHING = {"capture": ["h0", "h3", "s0:s1", "h1:s0", "s1:h2", "openflow"], "sample_interval": "97us"}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return run_experiment(tmp_path_factory.mktemp("first"), **EXPERIMENT)


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    """These go at once, and so make the machine busy for each other. A new process has its own order for sets."""
    folder = tmp_path_factory.mktemp("later")
    awkward = folder / "a folder, with a long and awkward name (é)"
    with ThreadPoolExecutor() as pool:
        watched = pool.submit(run_experiment, awkward, new_process=True, **EXPERIMENT, **WATCHING)
        reseeded = pool.submit(run_experiment, folder / "reseeded", seed=2, **EXPERIMENT)
    return SimpleNamespace(watched=watched.result(), reseeded=reseeded.result())


def test_the_same_seed_repeats_exactly_even_if_the_run_is_watched(first, later):
    assert later.watched.summary["jobs"] == first.summary["jobs"]
    assert later.watched.summary["queues"] == first.summary["queues"]
    assert (later.watched.folder / "steps.csv").read_text() == (first.folder / "steps.csv").read_text()


@pytest.mark.parametrize(("name", "control"), [("ring", "dctcp"), ("bbr", "bbr")])
def test_another_seed_differs(first, later, name, control):
    assert set(first.table("connections").query("job == @name").congestion_control) == {control}
    assert later.reseeded.times(name) != first.times(name)
