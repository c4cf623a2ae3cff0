"""The program that runs one point: EXPERIMENT RESULT_FOLDER PROGRESS_FILE."""

import signal
import sys
from pathlib import Path
from types import FrameType
from typing import NoReturn

from trainbed.core.errors import TrainbedError
from trainbed.experiment.loading import load
from trainbed.experiment.runner import run_experiment

STOPPED = 130
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def main(experiment: Path, folder: Path, progress_file: Path) -> None:
    def progress(phase: str, done: float | None) -> None:
        if done is not None:
            progress_file.write_text(str(done))

    try:
        for number in _STOP_SIGNALS:
            signal.signal(number, _stop)
        run_experiment(load(experiment), folder, progress=progress)
    except KeyboardInterrupt:
        sys.exit(STOPPED)
    except TrainbedError as error:
        sys.exit(str(error))


def _stop(number: int, frame: FrameType | None) -> NoReturn:
    for other in _STOP_SIGNALS:
        signal.signal(other, signal.SIG_IGN)
    raise KeyboardInterrupt(signal.Signals(number).name)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
