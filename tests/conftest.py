import resource

import pytest
from harness import job, write_experiment

from trainbed.experiment.config.loading import load

# What a user's login allows. Containers and CI allow far more, which would hide a leak.
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


@pytest.fixture
def plan_of(tmp_path):
    def make(topology, **keys):
        keys.setdefault("jobs", [job("a", "ping", [0, 1], iterations=1)])
        return load(write_experiment(tmp_path, topology=topology, **keys)).plan

    return make


LONGEST_FIRST = (
    "test_testbed_faults",
    "test_own_scripts",
    "test_wheel",
    "test_failures",
    "test_repeatability",
    "test_rivals",
    "test_gsched",
    "test_contention",
)


def pytest_collection_modifyitems(items):
    """Workers take whole modules in this order. The quick ones come last, so that no worker waits long for another."""

    def place(item):
        if item.path.stem in LONGEST_FIRST:
            return LONGEST_FIRST.index(item.path.stem)
        return len(LONGEST_FIRST) + (item.path.parent.name != "packets")

    items.sort(key=place)
