"""An exported moment says where its assumed times come from."""

from dataclasses import replace

import pytest
from moments import as_told

from trainbed.schedulers.cluster.jobs import make_job
from trainbed.schedulers.cluster.speeds import Curve, Speeds
from trainbed.studies.schedules.export import export_moment
from trainbed.studies.schedules.moment import find_moment
from trainbed.studies.schedules.network import pool_network

JOB = make_job("a", 0, 2, 100, model="resnet18")


class TwoGpuTable:
    largest_sub_batch = None

    def curve(self, facts):
        return Curve(0.01, 0.001, 1, 4 * facts.parameters, {2: 0.02})

    def seconds(self, batch, gpus):
        return (0.1, "measured") if gpus == 2 else None

    def memory(self, sub_batch):
        return None


def exported(folder, job):
    moment = find_moment(as_told([job], {"a": list(range(0, 2 * job.gpus, 2))}, nodes=job.gpus))
    done = export_moment(moment, pool_network(moment.pool, None), folder / "moment.yaml")
    return done.notes, " ".join(done.file.read_text().replace("#", "").split())


def tabled(gpu, **changes):
    return replace(JOB, speeds=Speeds(JOB.speeds.facts, JOB.batch, {gpu: TwoGpuTable()}), **changes)


@pytest.mark.parametrize(("pace", "warned"), [(1, False), (3, True), (0.5, True)])
def test_the_traces_pace_is_stated(tmp_path, pace, warned):
    notes, text = exported(tmp_path, tabled("V100", duration=100 * pace))
    assert f"(fitted to a throughput table, then scaled by {pace}x to match the trace)" in text
    assert any(note.startswith("Warning") and f"scaled by {pace}x" in note for note in notes) == warned


@pytest.mark.parametrize(("gpu", "gpus"), [("T4", 2), ("V100", 4)])
def test_a_type_or_count_that_no_table_has_is_not_called_fitted(tmp_path, gpu, gpus):
    _, text = exported(tmp_path, tabled(gpu, gpus=gpus))
    assert "by default speeds" in text and "fitted" not in text
