"""Trace readers, against small files worked by hand and the counts that come with the public traces."""

import csv
from datetime import datetime

import pytest
from harness import ROOT

from trainbed.core.errors import InputError
from trainbed.schedulers.cluster.jobs import Trace
from trainbed.schedulers.traces import slurm
from trainbed.schedulers.traces.loading import load_trace

DATA = ROOT.parent / "shared" / "data" / "traces"
public = pytest.mark.skipif(not DATA.exists(), reason="the public traces are not in ../shared/data")
OURS = "name,arrival_s,gpus,duration_s\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.delenv("TZ", raising=False)

    def read(text: str, encoding: str = "utf-8") -> Trace:
        (tmp_path / "trace").write_text(text, encoding=encoding)
        return load_trace(tmp_path / "trace")

    return read


def facts(trace: Trace) -> list[tuple]:
    return [(job.name, job.arrival, job.gpus, job.duration, job.deadline) for job in trace.jobs]


def reasons(trace: Trace) -> dict[str, str]:
    return {row.name: row.reason for row in trace.skipped}


def test_units_come_from_headings_or_cells_and_times_count_from_the_first_arrival(read):
    trace = read("Name,Arrival (min),GPUs,duration,deadline_h,budget,data\nb,3,2,1-01:00:01,,,\na,1,1,90min,2,$4.5,2GB")
    assert facts(trace) == [("a", 0, 1, 5400, 7140), ("b", 120, 2, 90001, None)]
    assert (trace.origin, trace.jobs[0].budget, trace.jobs[0].data_bytes, trace.jobs[1].budget) == (60, 4.5, 2e9, None)


@pytest.mark.parametrize(
    "units",
    [",min,,h,GB", "text,[Minutes],count,(hours),[GB]", "#,in min,,hrs,GB", "Job,When,How many,Length,Size\n,m,,h,GB"],
)
def test_units_come_from_a_row_below_the_headings(read, units):
    trace = read(f"name,arrival,gpus,duration,data\n{units}\na,0,4,2,3\n,min,,h\nb,10,1,90s,5MB\n")
    assert facts(trace) == [("a", 0, 4, 7200, None), ("b", 600, 1, 90, None)]
    assert [job.data_bytes for job in trace.jobs] == [3e9, 5e6]
    assert len(trace.skipped) == units.count("\n")
    assert not any("read as seconds" in note for note in trace.notes)


@pytest.mark.parametrize(
    "cell", ["1h 30m", "1h30m0s", "1 hour and 30 minutes", "0d 1.5h", '"1 hr, 29 min, 60 s"', "90m"]
)
def test_a_duration_may_have_several_units(read, cell):
    assert facts(read(f"name,arrival,gpus,duration_h\na,0,1,{cell}\n")) == [("a", 0, 1, 5400, None)]


@pytest.mark.parametrize(
    ("headings", "cells", "gpus"),
    [
        ("gpu_request,worker_num", "2,4", 8),
        ("GPUs per node,Nodes,workers", "8,2,3", 16),
        ("num_replicas,gpus_per_replica", "3,2", 6),
        ("gpus,gpus_per_worker,workers", "8,2,4", 8),
        ("total_gpus,num_workers", "2,16", 2),
        ("gpu_num,node_num", "16,2", 16),
        ("gpus,workers", "4,1", 4),
        ("num_replicas", "4", 4),
    ],
)
def test_a_jobs_gpus_are_those_of_all_its_workers(read, headings, cells, gpus):
    assert read(f"arrival,duration,{headings}\n0,5,{cells}\n").jobs[0].gpus == gpus


def test_dates_and_relative_deadlines(read):
    trace = read("arrival,gpus,duration,due_in\n2026-01-02 09:00,1,5,1h\n2026-01-02T11:00:00+01:00,1,5,\n7,1,5,\n")
    assert facts(trace) == [("job2", 0, 1, 5, 3600), ("job3", 3600, 1, 5, None)]
    assert "all dates or all numbers" in trace.skipped[0].reason


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("My jobs\n\nname;arrival_s;gpus;duration_s\r\na;0;2;1.200,5\r\n;;;\r\n", "utf-8-sig"),
        ("name;arrival_s;gpus;duration_s\na;0.0;2.000;1200.5", "utf-8"),
        ("name\tarrival_s\tgpus\tduration_s\na\t0\t2.0\t1 200.5", "utf-16"),
        ('# a comment\n"duration_s", "gpus", "name", "arrival_s",\n"1,200.5", 2, a, 0,\n```\n', "utf-8"),
    ],
)
def test_spreadsheets_forms_give_the_same_job(read, text, encoding):
    trace = read(text, encoding)
    assert (facts(trace), trace.skipped) == ([("a", 0, 2, 1200.5, None)], ())


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("x,NaN,1,5", "arrival is not a number"),
        ("x,-1,1,5", "arrival is negative"),
        ("x,0,1,inf", "duration is too large"),
        ("x,0,1,0", "duration is 0"),
        ("x,0,1,1:30", "duration is not written as H:MM:SS"),
        ("x,0,1,30m 1h", "duration is not a number"),
        ("x,0,1", "neither a duration nor iterations"),
        ("x,0,0,5", "asks for no GPUs"),
        ("x,0,1.5,5", "gpus is not a whole number"),
        ("x,0,1,5,5", "more cells"),
        ("#x,0,1,5", "commented out"),
        ("Total,0,1,5", "totals"),
        ("a,0,1,5", "repeats an earlier row"),
    ],
)
def test_a_row_that_cannot_run_is_explained(read, row, reason):
    trace = read(f"{OURS}a,0,1,5\n{row}\n")
    (skipped,) = trace.skipped
    assert len(trace.jobs) == 1
    assert reason in skipped.reason
    assert skipped.place.endswith("trace:3")


def test_different_jobs_with_one_id_get_their_own(read):
    trace = read(f"{OURS}a,0,1,5\na,1,1,5\na-2,2,1,5\n")
    assert [job.name for job in trace.jobs] == ["a", "a-3", "a-2"]
    assert any("is 'a-3'" in note for note in trace.notes)


def test_a_column_that_slurm_also_has_does_not_make_it_sacct(read):
    assert read("job_id,submit,gpus,elapsed,exit_code\n1,0,1,5,0").format == "csv"


def test_the_page_that_a_note_names_lists_the_defaults(read):
    (page,) = (word for word in " ".join(read(f"{OURS}a,0,1,5").notes).split() if word.endswith(".md"))
    assert "# Defaults" in (ROOT / page).read_text()


def test_names_lose_control_characters(read):
    assert read(f"{OURS}a\x1b[2Jb,0,1,5").jobs[0].name == "a [2Jb"


def test_a_misspelt_column_is_pointed_out(read):
    assert "The column 'dedline' is not used. Did you mean 'deadline'?" in read(f"{OURS[:-1]},dedline\na,0,1,5,9").notes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a trace"),
        (OURS, "no job that can run"),
        (f"{OURS}a,0,0,5", "1 skipped: it asks for no GPUs"),
        ("name,arrival,gpus\na,0,1", "needs a column for duration or iterations"),
        ("arrival,gpus,duration,GPUs\n0,1,5,2", "two columns are named"),
        (f'{OURS}a,0,1,"1,200"', "trace:2: duration: the mark in '1,200'"),
        (f"{OURS.replace(',', ';')}a;0,5;1;1.200", "the mark in '1.200'"),
        (f"{OURS.replace(',', ';')}a;0;1;1.200", "the mark in '1.200'"),
        (f'{OURS}a,0,1,5\n"b,0,1,5\nc,0,1,5\n', "trace:3: a quote opens here"),
        ("arrival,gpus,duration\nweeks,,s\n1,1,5", "trace:2: arrival: 'weeks' is neither a time nor a unit"),
        (f"{OURS},s,,h\na,0,1,5", "trace:2: duration: 'h' is not the unit of the heading"),
        ("arrival,gpus,duration\ns,,h\n0,1,5\ns,,min\n1,1,5", "trace:4: duration: 'min' is not the unit"),
        ("arrival,gpus,duration,workers\n0,1,5,1\n0,2,5,4", "trace:3: gpus: .* total_gpus or gpus_per_worker"),
        ("arrival,gpus,duration,nodes\n0,1,5,2", "total_gpus or gpus_per_node"),
        ("arrival,gpus_per_node,duration\n0,1,5", "Add a column named nodes"),
        ("JobID|Submit|Elapsed|AllocTRES\n1|1767225600|05:00|cpu=4,mem=8G", "AccountingStorageTRES=gres/gpu"),
        ("arrival,gpus,duration\n46024.375,1,5", "spreadsheet's dates"),
        ("JobID|JobName|AllocCPUS|State|ExitCode\n1|a|1|COMPLETED|0:0", "lacks Submit and Elapsed and AllocTRES"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_trace_may_be_larger_than_other_inputs(read):
    assert len(read(OURS + "a,0,1,5\n" + f"#{'x' * 999}\n" * 4100).jobs) == 1


def test_chronus_is_in_minutes_and_tiresias_in_seconds(read):
    chronus = read(
        "job_id,user,num_gpu,submit_time,iterations,model_name,duration,interval,expect_time_list,expect_value_list,"
        "best_effort,job_type\n0,u,1,12,50,vgg16,3,5,7-9-11,10-8-5,0,soft\n1,u,2,10,50,vgg16,4,5,10,1,1,best\n"
    )
    tiresias = read("job_id,num_gpu,submit_time,iterations,model_name,duration,interval\n0,1,12,50,vgg16,3,5\n")
    assert (chronus.format, facts(chronus)) == ("chronus", [("1", 0, 2, 240, None), ("0", 120, 1, 180, 540)])
    assert (tiresias.format, facts(tiresias)) == ("tiresias", [("0", 0, 1, 3, None)])


def test_both_of_gavels_layouts(read):
    trace = read(
        'LM (batch size 20)\tcd a, "b && run\t--steps\t1\t800\t2.0\t4\n'
        "A3C\trun\tfolder\t--max-steps\t0\t50\t1\t1.0\t-1\t9.5\n"
        "A3C\trun\t--max-steps\t0\t50\n"
        "A3C\trun\t--max-steps\t0\t10.000\t1\t1\n"
    )
    found = [(job.model, job.arrival, job.gpus, job.iterations, job.batch, job.duration_source) for job in trace.jobs]
    assert found == [("LM", 0, 4, 200, 80, "default"), ("A3C", 7.5, 1, 50, 1, "default")]
    assert reasons(trace) == {"job3": "it does not have 7 or 10 fields", "job4": "steps is not a plain whole number"}


def test_a_title_above_gavels_jobs_is_counted_as_skipped_and_takes_no_number(read):
    trace = read("Measured in March\n\nA3C\trun\t--max-steps\t0\t50\t1\t1\n")
    assert ([job.name for job in trace.jobs], reasons(trace)) == (["job1"], {"": "it does not have 7 or 10 fields"})


SACCT = [
    ("JobID", "JobName", "Submit", "Elapsed", "State", "AllocTRES"),
    ("7", '"bert', "2026-01-02T09:00:00", "1-02:00:03", "COMPLETED", "gres/gpu:a100=4,gres/gpu=4,gres/gpumem=9"),
    ("7.batch", "batch", "2026-01-02T09:00:00", "1-02:00:03", "COMPLETED", "gres/gpu=4"),
    ("8_1", "a b", "2026-01-03T09:00:10", "05:30", "CANCELLED by 5", "cpu=2,gres/gpu:a100=2"),
    ("9", "c", "2026-01-03T10:00:00", "00:10:00", "RUNNING", "gres/gpu=1"),
    ("10", "d", "2026-01-03T10:00:00", "00:00:00", "CANCELLED", ""),
    ("11", "e", "2026-01-03T10:00:00", "00:10:00", "COMPLETED", "cpu=4,gres/gpuutil=0"),
    ("12", "f", "2026-01-03T10:00:00", "00:10:00", "COMPLETED", "cpu=4,gres/gpu=1+"),
    ("13", "g", "2026-01-03T09:00:20", "00:10:00", "TIMEOUT", "gres/gpu:v100=1,gres/gpu=1,me+"),
]
WIDTHS = (12, 10, 19, 10, 14, 45)


@pytest.mark.parametrize("form", ["-P", "-p", "fixed"])
def test_sacct(read, form):
    if form == "fixed":
        rows = [SACCT[0], ["-" * width for width in WIDTHS], *SACCT[1:]]
        lines = [" ".join(map(str.rjust, row, WIDTHS)) + " " for row in rows]
    else:
        lines = ["|".join(row) + "|" * (form == "-p") for row in SACCT]
    trace = read("\n".join(lines))
    assert facts(trace) == [("7", 0, 4, 93603, None), ("8_1", 86410, 2, 330, None), ("13", 86420, 1, 600, None)]
    assert {trace.gpu, *(job.gpu for job in trace.jobs)} == {"A100"}
    assert any("1 job ran on V100" in note for note in trace.notes)
    assert reasons(trace) == {
        "7.batch": "it is a step of a job, not a job",
        "9": "it had not finished",
        "10": "it never started",
        "11": "it had no GPUs",
        "12": "sacct cut AllocTRES short; run it with -P",
    }


def test_older_sacct_with_gres_and_no_elapsed(read):
    trace = read(
        "JobID|Start|End|AllocGRES\n1|2026-01-02T23:00:00|2026-01-03T01:00:00|gpu:v100:2\n"
        "2|2026-01-02T23:00:00|Unknown|gpu:1\n3|46024.375|46024.5|gpu:1\n"
    )
    assert facts(trace) == [("1", 0, 2, 7200, None)]
    assert reasons(trace) == {"2": "it had not finished", "3": "Start is not a date like 2026-01-31T09:00:00"}
    assert any("no Submit column" in note for note in trace.notes)


def test_the_recommended_sacct_command_gives_every_run_of_a_requeued_job(read):
    assert {"SLURM_TIME_FORMAT=%s", "-D"} <= set(slurm.SACCT.split())
    assert any(slurm.SACCT in page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    trace = read(
        "JobID|JobName|Submit|Elapsed|State|AllocTRES\n5|a|1767225600|02:00:00|REQUEUED|gres/gpu=4\n"
        "5|a|1767232800|00:10:00|RESIZING|gres/gpu=4\n5|a|1767233400|01:00:00|COMPLETED|gres/gpu=2\n"
    )
    assert facts(trace) == [("5", 0, 4, 7200, None), ("5-2", 7200, 4, 600, None), ("5-3", 7800, 2, 3600, None)]
    assert not any("summer" in note for note in trace.notes)


@pytest.mark.parametrize(
    ("zone", "before", "after", "hours"),
    [
        ("Europe/Berlin", "2026-03-28", "2026-03-29", 23),
        ("America/Chicago", "2026-10-31", "2026-11-01", 25),
        ("Australia/Sydney", "2026/10/03", "2026/10/04", 23),
    ],
)
def test_a_change_of_summer_time_moves_no_arrival(read, monkeypatch, zone, before, after, hours):
    """From noon to noon, over the night of the change."""
    before, after = f"{before}T12:00:00", f"{after}T12:00:00"
    rows = f"1|{before}|{before}|{after}|{hours}:00:00|gres/gpu=1\n2|{after}|{after}|{after[:-2]}30|00:30|gres/gpu=1\n"

    def times(headings):
        return [(job.arrival, job.duration) for job in read(f"{headings}\n{rows}").jobs]

    right = [(0, hours * 3600), (hours * 3600, 30)]
    assert times("JobID|Submit|Start|End|Elapsed|AllocTRES") == right
    assert any("TZ=" in note for note in read(f"JobID|Submit|a|b|Elapsed|AllocTRES\n{rows}").notes)
    monkeypatch.setenv("TZ", zone)
    assert times("JobID|Submit|a|b|Elapsed|AllocTRES") == times("JobID|Submit|Start|End|a|AllocTRES") == right


def test_an_hour_of_suspension_is_no_change_of_summer_time(read):
    trace = read("JobID|Start|End|Elapsed|AllocTRES\n1|2026-06-01T00:00:00|2026-06-01T03:00:00|02:00:00|gres/gpu=1\n")
    assert trace.origin == datetime.fromisoformat("2026-06-01T00:00:00Z").timestamp()


def test_the_example_loads_with_and_without_its_table():
    folder = ROOT / "examples" / "cluster"
    for trace in (load_trace(folder / "jobs.csv"), load_trace(folder / "jobs.csv", folder / "throughput.csv")):
        assert (len(trace.jobs), trace.skipped) == (40, ())
        assert all(job.deadline > job.arrival for job in trace.jobs)


@public
@pytest.mark.parametrize(
    ("file", "trace_format", "jobs"),
    [
        ("elasticflow/cluster06.csv", "elasticflow", 2396),
        ("elasticflow/cluster10.csv", "elasticflow", 260),
        ("elasticflow/195job.csv", "elasticflow", 195),
        ("adaptdl/workload-1.csv", "pollux", 160),
        ("adaptdl/workload-6.csv", "pollux", 160),
        ("gavel/0e4a51.trace", "gavel", 1181),
        ("tiresias/60_job.csv", "tiresias", 60),
    ],
)
def test_public_traces_need_no_tables(file, trace_format, jobs):
    trace = load_trace(DATA / file)
    assert (trace.format, len(trace.jobs), trace.skipped) == (trace_format, jobs, ())
    for job in trace.jobs:
        assert job.iterations / job.rate(trace.gpu, job.gpus) == pytest.approx(job.duration, rel=1e-12)


@public
def test_elasticflows_deadlines_are_absolute():
    jobs = load_trace(DATA / "elasticflow/195job.csv").jobs
    assert all(0.49 < (job.deadline - job.arrival) / job.duration < 1.51 for job in jobs)


@public
def test_chronus_counts():
    file = DATA / "chronus/trace_job_Philly_MIX2.csv"
    trace = load_trace(file)
    assert (len(trace.jobs), len(trace.skipped)) == (30_940 - 194, 194)
    assert round(trace.jobs[-1].arrival / 86400) == 14
    with file.open() as rows:
        best_effort = {row["job_id"] for row in csv.DictReader(rows) if row["job_type"] == "best"}
    assert len(best_effort) == 3139
    assert all((job.deadline is None) == (job.name in best_effort) for job in trace.jobs)


def test_a_stray_mark_does_not_change_a_model_or_lose_its_batch(tmp_path):
    file = tmp_path / "jobs.csv"
    file.write_text("name,time,application,num_replicas\na,0,ncf,1\nb,0,ncf.,1\nc,0,\uff4e\uff43\uff46,1\n", "utf-8")
    assert len({job.duration for job in load_trace(file).jobs}) == 1
    file.write_text("".join(f"LM (batch size 20){mark}\tx\t--steps\t1\t100\t0\t1\n" for mark in ("", "*")))
    trace = load_trace(file)
    assert ([job.batch for job in trace.jobs], len(trace.skipped)) == ([20], 1)
