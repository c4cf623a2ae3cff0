"""Commands that carry a built guest to other machines."""

import json
import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from trainbed.commands.options import Json
from trainbed.core.errors import InputError, MachineError

Archive = Annotated[Path, typer.Argument(help="The archive, as in guest.tar.gz.", metavar="FILE", show_default=False)]


def export_guest(
    file: Archive,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace FILE if it exists.")] = False,
    as_json: Json = False,
) -> None:
    """Write the built guest to one archive, so that other machines need not build it."""
    from trainbed.system.drafts import all_or_nothing, named_file
    from trainbed.testbed.guest.archive import write_archive
    from trainbed.testbed.guest.kernel import find_kernel

    target = named_file(file)
    if os.path.lexists(file) and not overwrite:
        raise InputError(f"{file} exists. Choose another name, or add --overwrite.")
    kernel = find_kernel()
    if not kernel:
        raise MachineError("there is no guest to export. Build it with 'trainbed setup'.")
    with all_or_nothing() as drafts:
        sha256 = write_archive(kernel, drafts.of(target))
    if as_json:
        print(json.dumps({"file": str(file), "sha256": sha256}))
        return
    print(f"Wrote {file}\nSHA-256: {sha256}")
    print(f"Import it with: trainbed import-guest {shlex.quote(str(file))} --sha256 {sha256}")


def import_guest(
    file: Archive,
    sha256: Annotated[
        str | None, typer.Option("--sha256", metavar="SUM", help="Refuse an archive with any other checksum.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Install a guest that export-guest wrote. It holds programs, so take it only from someone you trust."""
    from trainbed.progress import progress_display
    from trainbed.testbed.guest import archive

    with progress_display() as progress:
        kernel = archive.import_guest(file, sha256, progress)
    print(json.dumps({"kernel": str(kernel)}) if as_json else f"The guest kernel is ready: {kernel}")


COMMANDS = (export_guest, import_guest)
