"""The guest kernel's source: the user's tarball, Debian's package or Debian's archive, and our patches to it."""

import hashlib
import http.client
import lzma
import os
import re
import subprocess
import tempfile
import urllib.request
from pathlib import Path

from trainbed.core.errors import MachineError
from trainbed.core.progress import Progress
from trainbed.system.commands import SYSTEM_PATH
from trainbed.system.directories import cache_directories, require_safe_for_root

VARIABLE = "TRAINBED_KERNEL_SOURCE"
PACKAGED = Path("/usr/src/linux-source-6.12.tar.xz")  # by Debian
DOWNLOADS = "downloads"  # in the cache
# Debian 13 keeps Linux 6.12 for its whole life, and its archive serves any distribution.
ARCHIVE = "https://deb.debian.org/debian"
_INDEX = "dists/trixie/main/source/Sources.xz"
_TARBALL = re.compile(r"linux_6\.12\.\d+\.orig\.tar\.xz")
_REMEDY = f"Try again, or get a Linux 6.12 tarball another way and name it in {VARIABLE}."

# All that the build reads, which is a fifth of the source. Of the other folders it reads only the makefiles and menus.
_NEEDED = """
    Kbuild arch/um arch/x86 certs crypto include init io_uring/*.h ipc kernel lib mm net scripts security usr
    fs/*.[ch] fs/devpts fs/hostfs fs/kernfs fs/notify fs/proc fs/ramfs fs/sysfs
    drivers/base drivers/char/*.[ch] drivers/net/*.[ch] drivers/tty/*.[ch]
"""
# Not by glob, which would give none if the folder were missing, and so a guest with the stock clock.
PATCHES = sorted(path for path in Path(__file__).with_name("patches").iterdir() if path.suffix == ".patch")
# A patch that fixes a bug names the faulty text, since a later release may have fixed the bug itself.
_CONDITION = re.compile(r"^Only-If: (?P<file>\S+) contains (?P<text>.+)$", re.MULTILINE)
_PATCH = ("patch", "--strip=1", "--force", "--no-backup-if-mismatch", "--reject-file=-")


def chosen_tarball() -> Path | None:
    chosen = os.environ.get(VARIABLE)
    return Path(chosen).absolute() if chosen else None


def source_tarball() -> Path:
    """It may not exist."""
    if chosen := chosen_tarball():
        return chosen
    downloaded = [path.name for path in _downloads().glob("*") if _TARBALL.fullmatch(path.name)]
    if PACKAGED.exists() or not downloaded:
        return PACKAGED
    return require_safe_for_root(_downloads() / max(downloaded, key=_sublevel))


def unpack_command(tarball: Path) -> list[str]:
    """Into the working directory."""
    command = ["tar", "-xf", str(tarball), "--strip-components=1", "--no-same-owner", "--wildcards"]
    needed = [f"*/{pattern}" for pattern in _NEEDED.split()]
    return [*command, "--no-wildcards-match-slash", *needed, "--wildcards-match-slash", "*/Kconfig*", "*/Makefile*"]


def download(progress: Progress) -> Path:
    """The archive's latest 6.12. Only a whole file with the checksum in the archive's index ever gets its name."""
    url = f"{ARCHIVE}/{_INDEX}"
    try:
        _downloads().mkdir(mode=0o755, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_downloads()) as folder:
            draft = Path(folder, "draft")
            _fetch(url, draft, "Looking for the guest kernel's source", progress)
            releases = _releases(lzma.decompress(draft.read_bytes()).decode(errors="replace"))
            if not releases:
                raise MachineError(f"{url} lists no Linux 6.12. {_REMEDY}")
            name = max(releases, key=_sublevel)
            url, sha256 = releases[name]
            found = _fetch(url, draft, "Downloading the guest kernel's source", progress)
            if found != sha256:
                raise MachineError(f"{url} came with SHA-256 {found}, not {sha256}. {_REMEDY}")
            draft.chmod(0o644)
            return draft.replace(_downloads() / name)
    except (OSError, http.client.HTTPException, lzma.LZMAError) as error:
        raise MachineError(f"cannot download {url} into {_downloads()}: {error}. {_REMEDY}") from None


def _downloads() -> Path:
    return require_safe_for_root(cache_directories()[0] / DOWNLOADS)


def _sublevel(name: str) -> int:
    return int(name.split(".")[2])


def _releases(index: str) -> dict[str, tuple[str, str]]:
    """Each tarball's URL and SHA-256. The index has a paragraph for each version of each package."""
    releases = {}
    for paragraph in index.split("\n\n"):
        if not paragraph.startswith("Package: linux\n"):
            continue
        folder = re.search(r"^Directory: ([\w/.+-]+)$", paragraph, re.MULTILINE | re.ASCII)
        tarball = re.search(rf"^ ([0-9a-f]{{64}}) \d+ ({_TARBALL.pattern})$", paragraph, re.MULTILINE)
        if folder and tarball:
            sha256, name = tarball.groups()
            releases[name] = f"{ARCHIVE}/{folder[1]}/{name}", sha256
    return releases


def _fetch(url: str, path: Path, phase: str, progress: Progress) -> str:
    """Returns the SHA-256 of what came."""
    digest = hashlib.sha256()
    progress(phase, None)
    with urllib.request.urlopen(url, timeout=60) as response, open(path, "wb") as file:
        size = response.length
        while block := response.read(1 << 20):
            digest.update(block)
            file.write(block)
            progress(phase, file.tell() / size if size else None)
    return digest.hexdigest()


def apply_patches(tree: Path) -> None:
    """Or refuse the tree: a guest with the stock clock gives wrong numbers. The network stack stays stock."""
    for patch in PATCHES:
        if _is_fixed_already(patch, tree):
            continue
        command = [*_PATCH, f"--input={patch}"]
        applied = subprocess.run(command, cwd=tree, env={"PATH": SYSTEM_PATH}, capture_output=True, text=True)
        if applied.returncode:
            raise MachineError(
                f"this kernel source does not take {patch}:\n{applied.stdout}{applied.stderr}"
                f"Set {VARIABLE} to the tarball of one that does, such as Linux 6.12.117."
            )


def _is_fixed_already(patch: Path, tree: Path) -> bool:
    condition = _CONDITION.search(patch.read_text())
    if not condition:
        return False
    source = tree / condition["file"]
    return source.exists() and condition["text"] not in source.read_text()
