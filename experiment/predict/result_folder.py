"""The result folder of `predict`."""

from pathlib import Path

from trainbed.core.layout import COLUMNS, FLOWS, STEPS, SUMMARY
from trainbed.core.tables import TableWriter
from trainbed.model.flow.simulation import Record
from trainbed.report.folder.choosing import check_prediction_folder
from trainbed.report.folder.format import Summary
from trainbed.report.folder.manifest import new_result
from trainbed.system.whole_writes import json_text


def save_prediction(summary: Summary, record: Record, folder: Path, overwrite: bool) -> None:
    with new_result(folder) as drafts:
        drafts.lock(folder)
        check_prediction_folder(folder, overwrite)
        drafts.write(folder / SUMMARY, json_text(summary))
        TableWriter(drafts.of(folder / STEPS), COLUMNS[STEPS]).add(record.steps())
        TableWriter(drafts.of(folder / FLOWS), COLUMNS[FLOWS]).add(record.flows)
