"""The dissector and the profile, as files: for this user's Wireshark, and to lie beside captures."""

import io
import os
import pwd
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from trainbed.core.errors import MachineError
from trainbed.system.drafts import all_or_nothing, named_file
from trainbed.system.sudo import sudo_user

PROFILE = "Trainbed"
_DISSECTOR = Path(__file__).with_name("trainbed.lua")


@dataclass(frozen=True)
class Installed:
    dissector: Path
    profile: Path
    kept: list[Path]  # files of the profile that differ from ours, and were left alone


def portable_kit() -> dict[str, bytes]:
    """By file name: what a machine without Trainbed needs. Wireshark imports the zip as a profile."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as profile:
        profile.writestr(zipfile.ZipInfo(f"{PROFILE}/"), b"")
        for name, content in _profile().items():
            entry = zipfile.ZipInfo(f"{PROFILE}/{name}")
            entry.external_attr = 0o100644 << 16
            profile.writestr(entry, content)
    return {_DISSECTOR.name: _DISSECTOR.read_bytes(), "trainbed-profile.zip": archive.getvalue()}


def install(overwrite: bool) -> Installed:
    """For whoever typed the command, even under sudo."""
    dissector, profile = _DISSECTOR.read_bytes(), _profile()  # that user may be unable to read the package
    with _as_the_user() as (home, configuration), all_or_nothing() as drafts:
        installed = Installed(
            home / ".local/lib/wireshark/plugins" / _DISSECTOR.name, configuration / "profiles" / PROFILE, []
        )
        drafts.write(named_file(installed.dissector), dissector)
        for name, content in profile.items():
            path = installed.profile / name
            if overwrite or not path.exists():
                drafts.write(named_file(path), content)
            elif name != "recent" and path.read_bytes() != content:  # Wireshark itself rewrites that one
                installed.kept.append(path)
    return installed


def _profile() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in sorted(_DISSECTOR.with_name("profile").iterdir())}


@contextmanager
def _as_the_user() -> Iterator[tuple[Path, Path]]:
    """Yields their home, and Wireshark's configuration folder. Root's rights would follow their links anywhere."""
    if (typist := sudo_user()) is None:
        chosen, base = os.environ.get("WIRESHARK_CONFIG_DIR"), os.environ.get("XDG_CONFIG_HOME")
        yield Path.home(), Path(chosen) if chosen else _configuration(Path.home(), base)
        return
    try:
        user = pwd.getpwuid(typist.uid)
    except KeyError:
        raise MachineError(f"sudo was run by user {typist.uid}, who has no home here. Run this without sudo.") from None
    group = os.getegid()
    os.setegid(user.pw_gid)
    os.seteuid(user.pw_uid)
    try:
        yield Path(user.pw_dir), _configuration(Path(user.pw_dir), None)
    finally:
        os.seteuid(0)
        os.setegid(group)


def _configuration(home: Path, base: str | None) -> Path:
    """Making the usual folder would hide all the settings in an older one."""
    usual, older = Path(base or home / ".config", "wireshark"), home / ".wireshark"
    return older if os.path.isdir(older) and not os.path.isdir(usual) else usual
