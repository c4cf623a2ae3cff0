"""Carries a rank's output to its log, and takes credentials out of it on the way."""

import os
import re
import threading
from pathlib import Path

from trainbed.core.redaction import Redactor

_TAIL = 4000
_LONGEST_LINE = 1 << 16
_PATIENCE_S = 1  # for the pipe's end, which a process that the rank has left behind may keep open


class RankOutput:
    """The rank writes to `pipe`, so that no file ever holds what it really printed."""

    def __init__(self, log: Path, pipe: Path, redactor: Redactor) -> None:
        self.pipe = pipe
        self._redactor = redactor
        self._log = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._tail = b""
        self._reader = threading.Thread(target=self._carry, daemon=True)
        os.mkfifo(pipe, 0o600)

    def start(self) -> None:
        self._reader.start()

    def await_end(self) -> None:
        self._reader.join(_PATIENCE_S)

    def last_lines(self) -> list[str]:
        """Of a rank that has ended."""
        self.await_end()
        lines = self._tail.decode(errors="replace").splitlines()
        texts = (re.sub(r"^\[rank\d+\]: ", "", line).rstrip() for line in lines)
        return [text for text in texts if text]

    def _carry(self) -> None:
        """A line waits for its end, since a credential may arrive in pieces."""
        longest = max((len(os.fsencode(form)) for form in self._redactor.forms), default=0)
        waiting = b""
        with open(self.pipe, "rb", buffering=0) as pipe, open(self._log, "wb") as log:
            while True:
                piece = pipe.read(_LONGEST_LINE)
                waiting += piece
                end = max(waiting.rfind(b"\n"), waiting.rfind(b"\r")) + 1 if piece else len(waiting)
                if len(waiting) - end > _LONGEST_LINE + longest:
                    waiting = self._redactor.in_bytes(waiting)
                    end = max(len(waiting) - longest, 0)
                ready, waiting = self._redactor.in_bytes(waiting[:end]), waiting[end:]
                self._tail = (self._tail + ready)[-_TAIL:]
                log.write(ready)
                log.flush()
                if not piece:
                    return
