"""Puts a point's private folders in the place of the user's, for this process and those that it starts."""

import os
from collections.abc import Sequence
from pathlib import Path

from trainbed.core.errors import RunError
from trainbed.system.libc import bind, make_read_only, make_writable
from trainbed.workloads.script import PrivateFolders


def enter_private_folders(private: PrivateFolders, still_writable: Sequence[Path]) -> None:
    """All else becomes read-only. The process must have mounts of its own, and `still_writable` are mount points."""
    try:
        make_read_only(Path("/"))
        bind(Path("/"), private.stand_in(private.ORIGINALS))
        # Opened first, because one mount may hide the source of the next.
        sources = {folder: os.open(private.stand_in(folder), os.O_PATH) for folder in private.folders}
        for folder, source in sources.items():
            bind(Path(f"/proc/self/fd/{source}"), folder)
            os.close(source)
        for folder in (*private.folders, Path("/proc"), *still_writable):
            make_writable(folder)
    except OSError as error:
        raise RunError(f"cannot give the script folders of its own, which needs Linux 5.12: {error}.") from None
