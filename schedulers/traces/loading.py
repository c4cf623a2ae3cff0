"""A trace and optional throughput tables in; jobs, skipped rows and notes out."""

from pathlib import Path

from trainbed.core.collector import no_collection
from trainbed.core.documents import read_text
from trainbed.core.errors import InputError
from trainbed.schedulers.cluster.defaults import USUAL_GPU
from trainbed.schedulers.cluster.jobs import Trace
from trainbed.schedulers.traces.assembly import assemble
from trainbed.schedulers.traces.csv_traces import read_csv_trace
from trainbed.schedulers.traces.gavel import read_gavel_trace
from trainbed.schedulers.traces.profiles import Profiles, read_profiles
from trainbed.schedulers.traces.slurm import SACCT, read_sacct

MOST_TRACE_BYTES = 100_000_000


@no_collection()
def load_trace(path: Path, profiles: Path | None = None) -> Trace:
    """`profiles` is a throughput table, or a folder with some at any depth."""
    name, text = str(path), read_text(path, MOST_TRACE_BYTES)
    parsed = read_sacct(name, text) or read_gavel_trace(name, text) or read_csv_trace(name, text)
    parsed = parsed or read_gavel_trace(name, text, ",;|")  # last, as a table with headings may hold a command too
    if parsed is None:
        raise InputError(
            f"{path}: it is not a trace of ElasticFlow, Chronus, Pollux, Gavel or Tiresias. For one of your own, "
            f"begin a CSV with the row name,arrival_s,gpus,duration_s, or save the output of: {SACCT}"
        )
    tables = read_profiles(profiles, parsed.gpu or USUAL_GPU) if profiles else Profiles()
    trace = assemble(parsed, tables)
    if not trace.jobs:
        reasons = "".join(f"\n  {line}" for line in trace.explain_skipped())
        raise InputError(f"{path}: it has no job that can run.{reasons or ' Add a row for each below the headings.'}")
    return trace
