"""What `trainbed compare` prints."""

import shutil
import textwrap

from trainbed.report.page import Table
from trainbed.report.run_findings import labelled
from trainbed.studies.compare import tables
from trainbed.studies.compare.against_assumed import MEANING
from trainbed.studies.compare.result import Comparison
from trainbed.studies.compare.wording import method, pairing, verdict
from trainbed.views.run import print_table

_WIDEST_TEXT = 100
_SCHEMES_A_TABLE = 4
_MOST_JOBS = 24


def show_comparison(result: Comparison) -> None:
    first, last = result.seeds[0], result.seeds[-1]
    seeds = f"seeds {first} to {last}" if last > first else f"seed {first}"
    counts = ", ".join(f"{count} {status}" for status, count in result.statuses.items())
    _say(f"Measured on packets, {result.clock} clock, {seeds}. Runs: {counts}; {result.reused} finished earlier.")
    _say(f"The comparison is marked {result.status}.")
    if any(run.counted for scheme in result.schemes.values() for run in scheme.runs.values()):
        _say(" ".join(method(result)))
        print()
        _show_tables(result)
    for line in labelled(result.findings):
        _say(line, "  ")
    files = result.page, result.record, result.table, result.plot
    print(f"Results: {result.folder} ({', '.join(path.name for path in files if path)})")


def _say(text: str, indent: str = "") -> None:
    width = min(shutil.get_terminal_size((_WIDEST_TEXT, 0)).columns, _WIDEST_TEXT)
    print(textwrap.fill(text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False))


def _show_tables(result: Comparison) -> None:
    def show(table: Table) -> None:
        if table.rows:
            print_table(table.headings, table.rows, table.numbers.start, result.status)

    names = list(result.schemes)
    few_at_a_time = [names[start : start + _SCHEMES_A_TABLE] for start in range(0, len(names), _SCHEMES_A_TABLE)]
    if result.warmup:
        show(tables.times_table(result))
    show(tables.counter_table(result))
    for schemes in few_at_a_time:
        show(tables.job_table(result, schemes, _MOST_JOBS))
    if len(result.warmup) > _MOST_JOBS:
        print(f"The other {len(result.warmup) - _MOST_JOBS} jobs are in {result.table}.\n")
    if result.assumed_s:
        for schemes in few_at_a_time:
            show(tables.assumed_table(result, schemes, _MOST_JOBS))
        print(f"{MEANING}\n")
    show(tables.flow_table(result))
    if len(names) > 1 and result.warmup:
        show(tables.difference_table(result))
        for text in filter(None, (verdict(result), pairing(result))):
            _say(text)
        print()
