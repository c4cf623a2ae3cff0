import gc
import resource
import tempfile
from pathlib import Path

import pytest
from harness import job, write_experiment

# Most objects come from imports and stay, so looking through them often only costs time.
gc.set_threshold(100_000)
# What a user's login allows. Containers and CI allow far more, which would hide a leak.
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


@pytest.fixture
def plan_of(tmp_path):
    from trainbed.experiment.config.loading import load  # the workers wait for the imports of this file

    def make(topology, **keys):
        keys.setdefault("jobs", [job("a", "ping", [0, 1], iterations=1)])
        return load(write_experiment(tmp_path, topology=topology, **keys)).plan

    return make


@pytest.fixture(scope="module")
def folder_in_tmp():
    """Scripts and guests may write in /tmp, and pytest's own folders can be elsewhere."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


LONGEST_FIRST = (
    "test_testbed_faults",
    "test_wheel",
    "test_own_scripts",
    "test_rivals",
    "test_sweep",
    "test_real_clock",
    "test_contention",
    "test_failures",
    "test_pages",
    "test_vagrant",
    "test_torch_versions",
)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the tests' modules import stays for good."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    """Workers take whole modules in this order. The quick ones come last, so that no worker waits long for another."""

    def place(item):
        if item.path.stem in LONGEST_FIRST:
            return LONGEST_FIRST.index(item.path.stem)
        return len(LONGEST_FIRST) + (item.path.parent.name != "packets")

    items.sort(key=place)
