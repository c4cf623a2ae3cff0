"""Gavel's traces and throughput file. Both count steps summed over a job's GPUs, and give the batch of one GPU."""

import math
import re
from typing import Any

from trainbed.core.errors import InputError
from trainbed.core.json_text import parse_json
from trainbed.core.user_tables import COMMENTED_OUT, Row, decimal_mark, line_cells
from trainbed.schedulers.cluster.defaults import gpu_name, model_key
from trainbed.schedulers.cluster.speeds import Sharer
from trainbed.schedulers.traces.entries import Entry, ParsedTrace, UnusableRowError, amount, span
from trainbed.schedulers.traces.gpu_columns import job_gpus
from trainbed.schedulers.traces.measured import Family

# By the number of fields. The command is never looked at.
_LAYOUTS = {
    7: {"type": 0, "option": 2, "steps": 4, "arrival": 5, "gpus": 6},
    10: {"type": 0, "option": 3, "steps": 5, "arrival": 9, "gpus": 6},
}
_STEP_OPTION = r'([{}]) *"?--?[A-Za-z][\w-]*"? *\1 *"?[01]"? *\1'
_JOB_TYPE = re.compile(r"(.*?) *\(batch size ([1-9]\d{0,8})\)", re.IGNORECASE)
_KEY = re.compile(r"\('(.+)', *([1-9]\d{0,8})\)")


def read_gavel_trace(name: str, text: str, delimiters: str = "\t") -> ParsedTrace | None:
    step_option = re.search(_STEP_OPTION.format(delimiters), text[:20_000])
    if not step_option:
        return None
    delimiter = step_option[1]
    note = (
        "Gavel's jobs are for V100 GPUs of 16 GiB (V100-16), and are numbered in order. Its steps are summed over a "
        "job's GPUs, so iterations are steps / GPUs and the global batch is GPUs x the job type's batch (1 where it "
        "names none)."
    )
    parsed = ParsedTrace("gavel", "V100", notes=[note])
    lines = [(number, _fields(line, delimiter)) for number, line in enumerate(text.split("\n"), 1)]
    lines = [(number, fields) for number, fields in lines if fields]
    if any(len(fields) == 10 for _, fields in lines):
        parsed.notes.append("Gavel's priority weights and SLOs are not used.")
    titles = next((index for index, (_, fields) in enumerate(lines) if len(fields) in _LAYOUTS), 0)
    rows = [_row(f"{name}:{number}", job, fields) for job, (number, fields) in enumerate(lines, 1 - titles)]
    # Gavel itself writes points between tabs, so tabs alone leave no doubt.
    mark = decimal_mark((row.cells["arrival"] for row in rows if not row.fault), delimiter.replace("\t", ","))
    parsed.add((row._replace(decimal_mark=mark) for row in rows), _entry)
    return parsed


def _fields(line: str, delimiter: str) -> list[str]:
    """Gavel quotes nothing, so between tabs a quote is part of the command."""
    line = line.rstrip(f" \t{delimiter}")
    return line.split("\t") if line and delimiter == "\t" else line_cells(line, delimiter)


def _row(place: str, job: int, fields: list[str]) -> Row:
    cells = {key: fields[index].strip(' "') for key, index in _LAYOUTS.get(len(fields), {}).items()}
    fault = "" if cells else "it does not have 7 or 10 fields"
    cells["name"] = f"job{job}" if job > 0 else ""
    return Row(place, cells, COMMENTED_OUT if fields[0].startswith("#") else fault)


def _entry(row: Row) -> Entry:
    if not row.cells["option"].startswith("-"):
        raise UnusableRowError(row, "it names no option for its steps, such as --steps", row.cells["option"])
    if not row.cells["steps"].isdecimal():
        raise UnusableRowError(row, "steps is not a plain whole number", row.cells["steps"])
    model, sub_batch = _job_type(row.cells["type"])
    if "batch size" in model.lower():
        raise UnusableRowError(row, "its job type is not written as in LM (batch size 20)", model)
    gpus, arrival = job_gpus(row), span(row, "arrival", may_be_zero=True)
    iterations = amount(row, "steps") / gpus
    return Entry(row.place, row.cells["name"], arrival, gpus, model, iterations=iterations, batch=sub_batch * gpus)


def _job_type(text: str) -> tuple[str, int]:
    match = _JOB_TYPE.fullmatch(text)
    return (match[1], int(match[2])) if match else (text, 1)


def read_gavel_throughputs(name: str, text: str, family: Family) -> bool:
    """False if it is some other JSON."""
    if not _KEY.search(text[:2000]):
        return False
    try:
        for spelling, jobs in parse_json(text, name).items():
            if not spelling.lower().endswith("_unconsolidated"):
                _read_gpu(name, gpu_name(spelling), jobs, family)
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
        shape = '{"v100": {"(\'A3C\', 1)": {"null": 7.2, "(\'A3C\', 1)": [3.7, 3.7]}}}'
        raise InputError(f"{name}: it is not laid out as Gavel's throughputs are ({error}): {shape}.") from None
    return True


def _read_gpu(name: str, gpu: str, jobs: dict[str, Any], family: Family) -> None:
    sharers = {key: _sharer(key) for key in jobs}
    alone = {key: _rate(rates["null"]) for key, rates in jobs.items()}
    # Zero stands for no usable figure.
    for key, job in sharers.items():
        if alone[key]:
            family.table(job.model, gpu).add(f"{name}: {key}", job.gpus, job.sub_batch, job.gpus / alone[key])
            for other, rates in jobs[key].items():
                if alone.get(other):
                    mine, theirs = map(_rate, rates)
                    if mine and theirs:
                        family.add_pair(gpu, job, sharers[other], alone[key] / mine, alone[other] / theirs)


def _sharer(key: str) -> Sharer:
    match = _KEY.fullmatch(key)
    if not match:
        raise ValueError(f"the key {key[:60]}")
    model, sub_batch = _job_type(match[1])
    return Sharer(model_key(model), sub_batch, int(match[2]))


def _rate(value: Any) -> float:
    if isinstance(value, bool) or not 0 <= float(value) < math.inf:
        raise ValueError(f"the rate {value}")
    return float(value)
