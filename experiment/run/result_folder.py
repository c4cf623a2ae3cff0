"""Makes the result folder, and writes what is known before the run."""

import os
from pathlib import Path

from trainbed.core import layout
from trainbed.core.errors import InputError
from trainbed.core.layout import (
    CAPTURES,
    COLUMNS,
    EVENTS,
    EXPERIMENT,
    LINKS,
    PAGE,
    PATHS,
    PREDICTED_STEPS,
    SUMMARY,
)
from trainbed.core.tables import TableWriter
from trainbed.core.units import SECOND
from trainbed.experiment.config.bundle import Bundle
from trainbed.experiment.jobs.kinds import kind_of
from trainbed.experiment.run.summary import summarise_so_far
from trainbed.model.plan import Plan
from trainbed.report.folder.choosing import check_folder
from trainbed.report.folder.manifest import replace_result
from trainbed.report.folder.settings import as_yaml
from trainbed.report.folder.summary_file import padded
from trainbed.system.drafts import all_or_nothing
from trainbed.testbed.capture.targets import find_target
from trainbed.topologies.network import Network

_NO_TABLES = Path(os.devnull)


def create_folder(folder: Path, plan: Plan, bundle: Bundle, overwrite: bool) -> None:
    """An earlier result goes only once all that the run begins with has been written."""
    check_folder(folder, overwrite)
    streamed = _streamed_files(plan)
    for path in {(folder / name).parent for name in streamed} - {folder}:
        if os.path.islink(path) or os.path.isfile(path):  # a guest can write nowhere but in the result folder
            raise InputError(f"{path} is a link or a file, and the run needs a folder there. Move it, and run again.")
    with all_or_nothing() as drafts:
        drafts.write(folder / SUMMARY, padded(summarise_so_far(_NO_TABLES, plan, 0)))
        drafts.write(folder / EXPERIMENT, as_yaml(bundle.resolved))
        for name, content in bundle.files.items():
            drafts.write(folder / name, content)
        _write_links(drafts.of(folder / LINKS), plan)
        TableWriter(drafts.of(folder / PATHS), COLUMNS[PATHS]).add(
            (job.name, *pair, " ".join(path)) for job in plan.cluster.jobs.values() for pair, path in job.paths.items()
        )
        replace_result(drafts, folder, streamed, unused=(EVENTS, PREDICTED_STEPS, PAGE))


def _streamed_files(plan: Plan) -> list[str]:
    """Those that the run itself may write. They are listed beforehand, as it may be killed."""
    names = [layout.STEPS, layout.FLOWS, layout.QUEUES, layout.SOCKETS, layout.CONNECTIONS, layout.DECISIONS]
    if plan.faults:
        names.append(EVENTS)
    names += layout.USUAL_LOGS
    names += [f"{CAPTURES}/{find_target(target, plan.network).file_name}" for target in plan.captures]
    names += [f"{CAPTURES}/{name}" for name in plan.capture_kit]
    for job in plan.jobs:
        names += kind_of(job).result_files(job)
    return names


def _write_links(file: Path, plan: Plan) -> None:
    """With events, a last column says until when a link's row holds."""
    columns, rows = COLUMNS[LINKS], link_rows(plan.network)
    if plan.faults:
        first = {fault.subject: fault.at / SECOND for fault in reversed(plan.faults)}
        columns = (*columns, "until_s")
        rows = [(*row, first.get(cable.name, "")) for row, cable in zip(rows, plan.network.cables, strict=True)]
    TableWriter(file, columns).add(rows)


def link_rows(network: Network) -> list[tuple[object, ...]]:
    return [
        (link.a, link.b, s.rate, s.delay / SECOND, s.mtu, s.buffer, s.ecn, s.loss, s.jitter / SECOND)
        for link in network.links
        for s in [link.settings]
    ]
