import pytest
from harness import job, write_experiment

from trainbed.experiment.loading import load


@pytest.fixture
def plan_of(tmp_path):
    def make(topology, **keys):
        keys.setdefault("jobs", [job("a", "ping", [0, 1], iterations=1)])
        return load(write_experiment(tmp_path, topology=topology, **keys)).plan

    return make
