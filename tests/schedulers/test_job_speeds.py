"""Jobs' speeds and memory, against formulas, made-up tables with known answers, and the public tables' own cells."""

import csv
import itertools
import json

import pytest
from harness import ROOT

from trainbed.core.errors import InputError
from trainbed.experiment.sections.models import GpuSection
from trainbed.schedulers.cluster.defaults import GPU_TYPES, MODELS, gpu_name, gpu_type
from trainbed.schedulers.cluster.jobs import make_job, measured_slowdowns, measured_together
from trainbed.schedulers.cluster.speeds import gpu_memory
from trainbed.schedulers.traces.loading import load_trace

DATA = ROOT.parent / "shared" / "data"
public = pytest.mark.skipif(not DATA.exists(), reason="the public traces and tables are not in ../shared/data")
TRACE = "name,arrival_s,gpus,iterations,model,batch\n"
TABLE = "model,gpu_type,gpus,batch,iterations_per_s,memory_gb,shared_with,shared_with_batch\n"


@pytest.fixture
def read(tmp_path):
    def read(trace, tables):
        for name, text in {"trace.csv": trace, **{f"tables/{name}": text for name, text in tables.items()}}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return load_trace(tmp_path / "trace.csv", tmp_path / "tables")

    return read


def test_default_speeds_keep_the_batch_fit_in_memory_and_gain_nothing_from_accumulation():
    for model, gpu, gpus in itertools.product([*MODELS, "other"], GPU_TYPES, (1, 3, 16)):
        job = make_job("a", 0, 4, 100, model=model)
        choices = job.step_choices(gpu, gpus)
        assert bool(choices) == (gpus <= job.batch) == (job.rate(gpu, gpus) > 0)
        rates = [job.rate(gpu, gpus, steps) for steps in choices]
        assert rates == sorted(rates, reverse=True)
        for steps in choices:
            assert 0 <= job.sub_batch(gpus, steps) * gpus * steps - job.batch < gpus * steps
            assert job.memory(gpus, steps) <= gpu_memory(gpu)
            assert job.iteration(gpu, gpus, steps).seconds * job.rate(gpu, gpus, steps) == pytest.approx(1)
        if choices and choices[0] > 1:
            assert job.memory(gpus, choices[0] - 1) > gpu_memory(gpu)
            assert job.rate(gpu, gpus, choices[0] - 1) == 0


def test_the_fit_recovers_the_formula_that_made_a_table(read):
    def seconds(gpus, batch, steps=1):
        compute, communication = 0.02 + 0.003 * batch / gpus / steps, {1: 0, 2: 0.05, 4: 0.08, 8: 0.12}[gpus]
        return (steps - 1) * compute + (compute**1.5 + communication**1.5) ** (1 / 1.5)

    rows = [f"m,V100,{gpus},{batch},{1 / seconds(gpus, batch)}\n" for gpus in (1, 2, 4, 8) for batch in (16, 64, 256)]
    (job,) = read(TRACE + "a,0,4,1000,m,64", {"t.csv": TABLE + "".join(rows)}).jobs
    assert job.duration == pytest.approx(1000 * seconds(4, 64))
    assert job.iteration("V100", 4).overlap == pytest.approx(1.5, rel=0.02)
    assert job.iteration("V100", 8, 4).seconds == pytest.approx(seconds(8, 64, 4), rel=0.01)
    places = [("V100", 2), ("V100", 2, 2), ("V100", 3), ("V100", 16), ("A100", 2)]
    assert [job.iteration(*place).source for place in places] == ["measured", "fitted", "fitted", "default", "default"]


def test_a_traces_duration_wins_over_the_table_and_says_so(read):
    trace = read(f"{TRACE[:-1]},duration\na,0,1,100,m,8,50", {"t.csv": TABLE + "m,T4,1,8,4\nm,T4,2,8,6\n"})
    (job,) = trace.jobs
    assert (trace.gpu, job.rate("T4", 1), job.rate("T4", 2)) == ("T4", 2, pytest.approx(3))
    assert job.iteration("T4", 2).source == "fitted"
    assert any("speeds are scaled to it" in note for note in trace.notes)


def test_our_table_gives_pairs_and_memory(read):
    table = (
        "m,V100,1,32,10,8\nm,V100,1,16,18,5\nn,V100,1,8,6\nm,V100,1,32,5,,n,8\nn,V100,1,8,4,,m,32\nbig,V100,1,1,1,99"
    )
    trace = read(TRACE + "a,0,1,9,m,32\nb,0,1,9,n,8\nc,0,1,9,big,1", {"t.csv": TABLE + table})
    a, b = trace.jobs
    assert measured_slowdowns("V100", a, 1, b, 1) == (2, 1.5)
    assert measured_slowdowns("V100", b, 1, a, 1) == (1.5, 2)
    assert measured_slowdowns("V100", a, 2, b, 1) == (2, 1.5)
    assert measured_slowdowns("V100", a, 1, a, 1) is measured_slowdowns("T4", a, 1, b, 1) is None
    assert (a.memory(1, 1), a.memory(1, 2)) == (8e9, 5e9)
    assert "does not fit" in trace.skipped[0].reason


def gavel_table(alone, shared):
    """Each job type makes 12 steps a second alone; `shared` has the rates of pairs."""
    jobs = {str((kind, 1)): {"null": 12} for kind in alone}
    for (one, other), rates in shared.items():
        jobs[str((one, 1))][str((other, 1))] = rates
    return json.dumps({"v100": jobs})


def test_a_pair_without_a_figure_takes_that_of_the_nearest_sub_batches(read):
    small, middle, large, partner = *(f"m (batch size {size})" for size in (16, 32, 64)), "n (batch size 8)"
    shared = {(small, partner): [4, 6], (middle, partner): [0, 0], (large, partner): [6, 3]}
    table = gavel_table([small, middle, large, partner], shared)
    a, b, c, n = read(TRACE + "a,0,1,9,m,16\nb,0,1,9,m,32\nc,0,1,9,m,64\nn,0,1,9,n,8", {"t.json": table}).jobs
    assert [measured_slowdowns("V100", job, 1, n, 2) for job in (a, b, c)] == [(3, 2), (3, 4), (2, 4)]
    assert measured_slowdowns("V100", a, 2, n, 1) == (3, 2)
    assert measured_slowdowns("V100", n, 1, b, 1) == (4, 3)
    assert [measured_together("V100", job, 1, n, 1) for job in (a, b, c)] == [True, False, True]


def test_a_pair_needs_both_jobs_from_one_table(read):
    m, n = "m (batch size 16)", "n (batch size 8)"
    tables = {"t.json": gavel_table([m, n], {(m, n): [4, 6]}), "t.csv": TABLE + "n,V100,1,8,100"}
    a, b = read(TRACE + "a,0,1,9,m,16\nb,0,1,9,n,8", tables).jobs
    assert a.speeds.pairs
    assert measured_slowdowns("V100", a, 1, b, 1) is measured_slowdowns("V100", b, 1, a, 1) is None
    assert not measured_together("V100", a, 1, b, 1)


def test_pollux_packs_nodes_and_accumulates_without_synchronising(read):
    steps = "placement,local_bsz,step_time,sync_time\n11,8,9,5\n2,4,1,0.5\n2,8,2,0.5\n111,8,9,5\n"
    tables = {"m/placements.csv": steps, "m/validation-48.csv": "progress,iteration\n1,10\n2,20\n"}
    (job,) = read("name,time,application,num_replicas,batch_size\na,0,m,2,48\n", tables).jobs
    assert (job.iterations, job.step_choices("T4", 2)[0]) == (20, 3)
    assert job.duration == pytest.approx(20 * (2 + 2 * 1.5))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", TABLE + "m,T4,1,8,NaN", "t.csv:2: iterations_per_s is not a number"),
        ("t.csv", TABLE + "m,T4,1,8,2\nm,T4,1,8,3", "t.csv:3: .* already has another speed"),
        ("t.csv", TABLE + "m,T4,1,8,2\nm,T4,1,8,1,,n", "a pair needs each job's speed"),
        ("t.csv", "a,b\n1,2", "found no speeds"),
        ("m.csv", "global_batch_size,1,2\n8,1,-2", "m.csv:2: 2 GPUs is negative"),
        ("m.csv", "global_batch_size,1.0,2\n8,1,2", "'1.0' is not a GPU count"),
        ("g.json", """{"v100": {"('A3C', 1)": {"null": """, "it is not JSON"),
        ("g.json", """{"v100": {"('A3C', 1)": {"null": -1}}}""", "the rate -1"),
    ],
)
def test_a_faulty_table_is_refused(read, name, text, message):
    with pytest.raises(InputError, match=message):
        read(TRACE + "a,0,1,9,m,8", {name: text})


@public
@pytest.mark.parametrize("level", ["", "elasticflow", "elasticflow/throughputs_A100"])
def test_elasticflows_speeds_are_its_tables(level):
    trace = load_trace(DATA / "traces/elasticflow/195job.csv", DATA / "throughput" / level)
    for job in {(job.model, job.batch): job for job in trace.jobs}.values():
        with open(DATA / f"throughput/elasticflow/throughputs_A100/{job.model}.csv") as file:
            row = next(row for row in csv.DictReader(file) if int(row["global_batch_size"]) == job.batch)
        for gpus in (1, 2, 4, 8, 16, 32, 64):
            assert job.rate("A100", gpus) == pytest.approx(float(row[str(gpus)] or 0), rel=0.002)
        # The T4 table named bert is of another, far heavier workload.
        assert job.iteration("T4", 4).source == "default"


@public
@pytest.mark.parametrize("level", ["", "adaptdl/yolov3", "adaptdl/yolov3/placements.csv"])
def test_a_pollux_job_takes_its_tables_time(level):
    trace = load_trace(DATA / "traces/adaptdl/workload-1.csv", DATA / "throughput" / level)
    job = next(job for job in trace.jobs if job.model == "yolov3")
    with open(DATA / "throughput/adaptdl/yolov3/placements.csv") as file:
        times = {(row["placement"], row["local_bsz"]): float(row["step_time"]) for row in csv.DictReader(file)}
    assert job.duration == pytest.approx(14577 * times["4" * (job.gpus // 4), str(64 // job.gpus)])


@public
def test_gavels_durations_and_pairs_are_its_tables():
    file = DATA / "traces/gavel/0e4a51.trace"
    rates = json.loads((DATA / "throughput/gavel/simulation_throughputs.json").read_text())["v100"]
    jobs = {job.name: job for job in load_trace(file, DATA / "throughput").jobs}
    assert sum(job.duration_source == "default" for job in jobs.values()) == 197
    singles = {}
    for number, line in enumerate(file.read_text().splitlines(), 1):
        kind, _, _, _, steps, _, gpus = line.split("\t")
        if (key := str((kind, int(gpus)))) in rates:
            assert jobs[f"job{number}"].duration == pytest.approx(int(steps) / rates[key]["null"])
            singles |= {key: jobs[f"job{number}"]} if gpus == "1" else {}
    unmeasured = 0
    for (key, job), (other_key, other) in itertools.product(singles.items(), repeat=2):
        found = measured_slowdowns("V100", job, 1, other, 1)
        assert found
        unmeasured += not rates[key][other_key][0]
        assert measured_together("V100", job, 1, other, 1) == bool(rates[key][other_key][0])
        if rates[key][other_key][0]:
            assert found[0] == pytest.approx(max(1, rates[key]["null"] / rates[key][other_key][0]))
    assert unmeasured == 40


@pytest.mark.parametrize(("name", "gib"), [("v100", 16), ("V100-32", 32), ("A100", 40), ("NVIDIA A100-SXM4-80GB", 80)])
def test_a_gpus_name_means_the_same_in_a_trace_and_an_experiment(name, gib):
    assert gpu_type(gpu_name(name)).memory == GpuSection(type=name).figures().memory == gib * 2**30
