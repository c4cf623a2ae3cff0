"""Makes jobs of a trace's entries: finds their speeds, fills in what is missing, and notes each assumption."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from trainbed.core.wording import counted
from trainbed.schedulers.cluster import defaults
from trainbed.schedulers.cluster.defaults import model_key
from trainbed.schedulers.cluster.jobs import Job, Skipped, Trace, model_facts, usual_batch
from trainbed.schedulers.cluster.speeds import Speeds
from trainbed.schedulers.cluster.unknown_gpus import check_rate
from trainbed.schedulers.traces.entries import Entry, ParsedTrace, UnusableRowError, few_names
from trainbed.schedulers.traces.measured import Family
from trainbed.schedulers.traces.profiles import Profiles

_DISAGREEMENT = 0.05
_UNNAMED = "unknown"

# Each follows the number of jobs that it holds for, and their models.
_ASSUMPTIONS = {
    "csv": "speeds come from your throughput table",
    "elasticflow": "speeds come from ElasticFlow's tables",
    "pollux": "speeds come from Pollux's tables, for GPUs on the fewest nodes",
    "gavel": "speeds come from Gavel's table, for GPUs in one server",
    "no table": "no table covers them, so speed on other GPU counts, types and sub-batches is a default",
    "unknown": "the model is not one that Trainbed knows, so its sizes are a generic default",
    "no batch": "no batch size is given, so a usual one for the model is assumed",
    "no iterations": "no iterations are given, so they are the duration times the model's speed",
    "measured length": "iterations are those of a whole job in Pollux's validation tables",
    "default length": "neither a duration nor iterations are given, so the length is a default",
    "measured duration": "the duration is the iterations at a measured speed",
    "fitted duration": "the duration is the iterations at a speed interpolated or fitted from the tables",
    "default duration": "no speed is measured for the GPUs asked, so the duration rests on a default, and is rough",
    "disagrees": f"the duration is over {_DISAGREEMENT:.0%} from the table's; it is kept, and speeds are scaled to it",
    "accumulates": "the batch does not fit the GPUs asked in one pass, so gradients are accumulated even alone",
    "tabled memory": "GPU memory comes from your table",
}
_SIZES_NOTE = (
    "GPU memory by sub-batch, the sizes of gradients, checkpoints and data, and the speed of GPU types that have no "
    "table are defaults unless given. docs/cluster-scheduling.md lists them."
)


class _Workload(NamedTuple):
    """What the jobs of one model, batch and request have in common."""

    speeds: Speeds
    length: float
    length_assumption: str
    assumptions: tuple[str, ...]


def assemble(parsed: ParsedTrace, profiles: Profiles) -> Trace:
    notes, skipped = [*parsed.notes, *profiles.notes], list(parsed.skipped)
    gpu = _trace_gpu(parsed, profiles, notes)
    maker = _JobMaker(parsed.format, profiles, gpu)
    usable, workloads = [], {}
    for entry in _distinct(parsed.entries, skipped, notes):
        try:
            workloads[entry.name] = maker.workload(entry)
            usable.append(entry)
        except UnusableRowError as fault:
            skipped.append(Skipped(entry.place, entry.name, fault.reason, fault.value))
    usable.sort(key=lambda entry: entry.arrival)
    origin = usable[0].arrival if usable else 0
    jobs = tuple(maker.job(entry, workloads[entry.name], origin) for entry in usable)
    if origin:
        notes.append(f"Times count from the first arrival, which is at {origin:,.15g} s on the trace's clock.")
    if profiles.families and not any(job.speeds.tables for job in jobs):
        notes.append("No throughput table covers any job's model and batch, so none is used.")
    notes += maker.notes()
    return Trace(parsed.format, gpu, jobs, tuple(skipped), (*notes, _SIZES_NOTE), origin)


def _trace_gpu(parsed: ParsedTrace, profiles: Profiles, notes: list[str]) -> str:
    if stated := Counter(entry.gpu for entry in parsed.entries if entry.gpu):
        gpu = max(stated, key=stated.__getitem__)
        if stated[gpu] < len(parsed.entries):
            notes.append(f"Each duration holds on the job's own gpu_type, or on {gpu}, the commonest, if it has none.")
        return gpu
    if parsed.gpu:
        return parsed.gpu
    gpu = defaults.USUAL_GPU
    if parsed.format in ("csv", "sacct"):
        models = {model_key(entry.model) for entry in parsed.entries}
        for family in _by_preference(parsed.format, profiles).values():
            if tabled := Counter(name for model in sorted(models) for name in family.tables.get(model, ())):
                gpu = gpu if gpu in tabled else max(tabled, key=tabled.__getitem__)
                break
    notes.append(f"The trace names no GPU type, so its jobs are taken to be for {gpu} GPUs.")
    return gpu


def _by_preference(trace_format: str, profiles: Profiles) -> dict[str, Family]:
    names = ("csv", trace_format, "elasticflow", "gavel", "pollux")
    return {name: profiles.families[name] for name in names if name in profiles.families}


def _distinct(entries: list[Entry], skipped: list[Skipped], notes: list[str]) -> list[Entry]:
    taken = {entry.name for entry in entries}
    seen: set[tuple[object, ...]] = set()
    uses: dict[str, int] = {}
    kept, repeated = [], []
    for entry in entries:
        contents = entry[1:]  # all but its place
        if entry.name and contents in seen:
            skipped.append(Skipped(entry.place, entry.name, "it repeats an earlier row, id and all", entry.name))
            continue
        seen.add(contents)
        stem = entry.name or f"job{entry.place.rpartition(':')[2]}"
        if entry.name and stem not in uses:
            uses[stem] = 1
            kept.append(entry)
            continue
        name = stem
        while name in taken:
            uses[stem] = uses.get(stem, 1) + 1
            name = f"{stem}-{uses[stem]}"
        taken.add(name)
        if entry.name:
            repeated.append((entry, name))
        kept.append(entry._replace(name=name))
    if repeated:
        entry, name = repeated[0]
        notes.append(
            f"{counted(len(repeated), 'job')} had the id of an earlier, different job, and got a new one: "
            f"'{entry.name}' at {entry.place} is '{name}'."
        )
    return kept


class _JobMaker:
    def __init__(self, trace_format: str, profiles: Profiles, gpu: str) -> None:
        self._format = trace_format
        self._families = _by_preference(trace_format, profiles)
        self._gpu = gpu
        self._named = set(defaults.MODELS)
        for family in self._families.values():
            self._named.update(family.tables, family.lengths)
        self._workloads: dict[tuple[str, int | None, int, str], _Workload] = {}
        self._assumed: dict[str, list[str]] = defaultdict(list)

    def workload(self, entry: Entry) -> _Workload:
        model = model_key(entry.model)
        if model not in self._named:
            model = _UNNAMED
        key = (model, entry.batch, entry.gpus, entry.gpu or self._gpu)
        if key not in self._workloads:
            self._workloads[key] = self._new_workload(entry, model)
        return self._workloads[key]

    def job(self, entry: Entry, workload: _Workload, origin: float) -> Job:
        gpu, model = entry.gpu or self._gpu, entry.model or _UNNAMED
        asked = workload.speeds.iteration(gpu, entry.gpus)
        assert asked is not None
        duration, iterations, source = entry.duration, entry.iterations, asked.source
        assumptions = list(workload.assumptions)
        if duration is None:
            check_rate(workload.speeds, gpu, model, entry.place)
            if iterations is None:
                iterations = workload.length
                assumptions.append(workload.length_assumption)
                source = "default" if workload.length_assumption == "default length" else source
            duration = iterations * asked.seconds
            assumptions.append(f"{asked.source} duration")
        else:
            source = "measured"
            if iterations is None:
                iterations = max(1, round(duration / asked.seconds))
                assumptions.append("no iterations")
            elif workload.speeds.tables and abs(iterations * asked.seconds / duration - 1) > _DISAGREEMENT:
                assumptions.append("disagrees")
        for assumption in assumptions:
            self._assumed[assumption].append(model)
        return Job(
            entry.name,
            entry.arrival - origin,
            entry.gpus,
            iterations,
            model,
            duration,
            gpu,
            workload.speeds,
            None if entry.deadline is None else entry.deadline - origin,
            entry.budget,
            source,
            entry.data_bytes,
        )

    def notes(self) -> list[str]:
        found = ((self._assumed[key], text) for key, text in _ASSUMPTIONS.items() if key in self._assumed)
        return [f"For {counted(len(models), 'job')} ({few_names(models)}), {text}." for models, text in found]

    def _new_workload(self, entry: Entry, model: str) -> _Workload:
        gpus, gpu = entry.gpus, entry.gpu or self._gpu
        batch = entry.batch or self._usual_batch(model, gpus)
        if batch < gpus:
            raise UnusableRowError(entry, "its global batch is less than a sample for each GPU", f"{batch} on {gpus}")
        origin = next((name for name in self._families if self._covering(name, model, batch)), None)
        kind = "bertsquad" if model == "bert" and "pollux" in (origin, self._format) else model
        facts = model_facts(kind, math.ceil(batch / gpus))
        speeds = Speeds(facts, batch)
        if origin:
            family = self._families[origin]
            types = sorted(self._covering(origin, model, batch), key=lambda name: _distance(name, gpu))
            speeds = Speeds(facts, batch, {name: family.tables[model][name] for name in types}, family.pairs)
        choices = speeds.step_choices(gpu, gpus)
        if not choices:
            raise UnusableRowError(entry, "it does not fit in the memory of its GPU type", f"{model} on {gpu}")
        holds = {
            origin or "no table": True,
            "unknown": kind not in defaults.MODELS,
            "no batch": entry.batch is None,
            "accumulates": choices[0] > 1,
            "tabled memory": speeds.memory_source != "default",
        }
        assumptions = tuple(key for key, true in holds.items() if true)
        if length := self._families.get("pollux", Family()).length(model, batch):
            return _Workload(speeds, length, "measured length", assumptions)
        samples = defaults.JOB_SAMPLES.get(kind, defaults.JOB_ITERATIONS * batch)
        return _Workload(speeds, max(1, round(samples / batch)), "default length", assumptions)

    def _usual_batch(self, model: str, gpus: int) -> int:
        """The user's own table knows better than our default."""
        usual = usual_batch(model, gpus)
        tables = self._families.get("csv", Family()).tables.get(model, {}).values()
        at_this_count = [round(gpus * sub_batch) for table in tables for sub_batch in table.times.get(gpus, ())]
        batches = at_this_count or [batch for table in tables for batch in sorted(table.batches()) if batch >= gpus]
        return min(batches, key=lambda batch: abs(batch - usual), default=usual)

    def _covering(self, origin: str, model: str, batch: int) -> list[str]:
        """The GPU types with a usable table. A published one that is far from the batch may be another workload's."""
        if (self._format, origin, model) == ("elasticflow", "pollux", "bert"):
            return []
        tables = self._families[origin].tables.get(model, {})
        same_workload = origin == "csv" or origin == self._format == "gavel"
        return [gpu for gpu, table in tables.items() if same_workload or table.covers(batch)]


def _distance(gpu: str, asked: str) -> tuple[bool, bool, float]:
    gap = abs(defaults.gpu_type(gpu).speed - defaults.gpu_type(asked).speed)
    return gpu != asked, gpu not in defaults.GPU_TYPES, gap
