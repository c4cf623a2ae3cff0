"""One iteration of a pipeline, stage by stage and on the WAN: predicted above measured."""

from typing import Any

from pandas import DataFrame

from trainbed.report.charts.timelines import Lane, Timeline
from trainbed.report.folder.format import PREDICTED_ITERATIONS
from trainbed.report.page import milliseconds
from trainbed.report.recording import Recording
from trainbed.report.run_page.timeline import exact_bars, shown_activities

_MOST_JOBS, _MOST_BARS = 4, 6000


def gantt_charts(run: Recording) -> list[Timeline]:
    pipelines = [(name, job) for name, job in run.summary["jobs"].items() if "pipeline" in job and job["iteration_s"]]
    charts = (_gantt(run, number, *entry) for number, entry in enumerate(pipelines[:_MOST_JOBS], start=1))
    return [chart for chart in charts if chart.lanes]


def _gantt(run: Recording, number: int, name: str, job: dict[str, Any]) -> Timeline:
    iteration, details = min(len(job["iteration_s"]), PREDICTED_ITERATIONS) - 1, job["pipeline"]
    lanes, times = [], []
    for source, table in (("predicted", run.predicted_steps), ("measured", run.steps)):
        steps = table[table.job == name]
        rounds = steps[steps.kind == "iteration"]
        ends = rounds[rounds.iteration == iteration].end_s
        if len(ends) == len(details["sites"]):
            start = rounds[rounds.iteration == iteration - 1].end_s.max() if iteration else rounds.start_s.min()
            rows = shown_activities(steps[steps.iteration == iteration])
            lanes += _lanes(rows.assign(start_s=rows.start_s - start, end_s=rows.end_s - start), source, details)
            times.append(f"{source} {milliseconds(ends.max() - start)} ms")
    which = "second" if iteration else "first"
    notes = [f"The {which} iteration, which is number {iteration} in steps.csv: {', '.join(times)}."]
    if len(times) < 2:
        notes.append("There is no prediction: the experiment is too large for a quick one, or see `trainbed predict`.")
    if len(set(details["sites"])) > 1:
        notes.append("A WAN lane has the messages between two sites, from their sending to their arrival.")
    if details["replicas"] > 1:
        notes.append("The stages are the first replica's, and the WAN's messages are those of all.")
    if "tensor_parallel" in details:
        notes.append("Each stage is shown by the first of its ranks.")
    if sum(len(lane.bars) for lane in lanes) > _MOST_BARS:
        lanes = []
    figure = f"gantt-{number}"  # it shows one iteration, so it has a time of its own
    return Timeline(figure, f"The {which} iteration of {name}", lanes, " ".join(notes), zoom_group=figure)


def _lanes(rows: DataFrame, source: str, details: dict[str, Any]) -> list[Lane]:
    """A WAN lane stands between the stages that it joins."""
    sites, stages, shards = details["sites"], details["stages"], details.get("tensor_parallel", 1)
    sends = rows[(rows.kind == "send") & (rows.bytes > 1)]  # without the byte that hands over a turn
    ways = sends.assign(a=[sites[rank] for rank in sends["rank"]], b=[sites[int(peer)] for peer in sends.peer])
    placed = []
    for stage in range(stages):
        own = rows[(rows["rank"] == stage * shards) & (rows.kind != "send")]
        placed.append((float(stage), Lane(f"stage {stage}", source, exact_bars(own))))
    for (a, b), own in ways[ways.a != ways.b].groupby(["a", "b"]):
        between = ((own["rank"] // shards % stages + own.peer // shards % stages) / 2).min()
        placed.append((between + 0.25, Lane(f"WAN {a} to {b}", source, exact_bars(own))))
    return [lane for _, lane in sorted(placed, key=lambda item: item[0])]
