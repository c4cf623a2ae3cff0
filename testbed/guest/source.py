"""Where the guest kernel's source comes from: the user's tarball, Debian's package, or a release from kernel.org."""

import hashlib
import http.client
import os
import tempfile
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from trainbed.core.errors import MachineError
from trainbed.core.progress import Progress
from trainbed.system.directories import cache_directories, require_safe_for_root
from trainbed.testbed.packages import KERNEL_SOURCE

VARIABLE = "TRAINBED_KERNEL_SOURCE"
DOWNLOADS = "downloads"  # in the cache


@dataclass(frozen=True)
class Release:
    url: str
    sha256: str

    @property
    def path(self) -> Path:
        return require_safe_for_root(cache_directories()[0] / DOWNLOADS / self.url.rpartition("/")[2])


UPSTREAM = Release(
    "https://cdn.kernel.org/pub/linux/kernel/v6.x/linux-6.12.107.tar.xz",
    "a5f8c5be3fde2d6d9ca14e9631642cf1f44487143f11059da730dcd5892e307a",
)


def chosen_tarball() -> Path | None:
    return Path(chosen).absolute() if (chosen := os.environ.get(VARIABLE)) else None


def source_tarball() -> Path:
    """It may not exist."""
    return chosen_tarball() or (Path(KERNEL_SOURCE.provides) if KERNEL_SOURCE.present() else UPSTREAM.path)


def download(release: Release, progress: Progress) -> None:
    """Only a whole file with the right checksum ever gets the release's name."""
    remedy = f"Try again, or get a Linux 6.12 tarball another way and name it in {VARIABLE}."
    try:
        release.path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=release.path.parent) as folder:
            draft = Path(folder, release.path.name)
            if (found := _fetch(release.url, draft, progress)) != release.sha256:
                raise MachineError(f"{release.url} came with SHA-256 {found}, not {release.sha256}. {remedy}")
            draft.chmod(0o644)
            draft.replace(release.path)
    except (OSError, http.client.HTTPException) as error:
        raise MachineError(f"cannot download {release.url} into {release.path.parent}: {error}. {remedy}") from None


def _fetch(url: str, path: Path, progress: Progress) -> str:
    phase, digest = "Downloading the guest kernel's source", hashlib.sha256()
    progress(phase, None)
    with urllib.request.urlopen(url, timeout=60) as response, open(path, "wb") as file:
        size = response.length
        while block := response.read(1 << 20):
            digest.update(block)
            file.write(block)
            progress(phase, file.tell() / size if size else None)
    return digest.hexdigest()
