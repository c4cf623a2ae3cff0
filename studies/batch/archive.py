"""A result folder as bytes, for machines that share no file system."""

import io
import zipfile
from pathlib import Path, PurePosixPath

from trainbed.core.errors import RunError


def pack(folder: Path) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and not path.is_symlink():
                archive.write(path, path.relative_to(folder))
    return packed.getvalue()


def unpack(packed: bytes, folder: Path) -> None:
    """Only plain files and folders are made, and only inside `folder`: zipfile restores no links or modes."""
    try:
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            for path in map(PurePosixPath, archive.namelist()):
                if path.is_absolute() or ".." in path.parts:
                    raise RunError(f"the results that came back name a file outside their folder: {str(path)!r}")
            archive.extractall(folder)
    except zipfile.BadZipFile as error:
        raise RunError(f"the results that came back are damaged: {error}") from None
