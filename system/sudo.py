"""Whoever typed sudo, to whom files should belong."""

import os
import pwd
from typing import NamedTuple


class User(NamedTuple):
    uid: int
    gid: int

    def groups(self) -> list[int]:
        try:
            return os.getgrouplist(pwd.getpwuid(self.uid).pw_name, self.gid)
        except KeyError:
            return [self.gid]


def sudo_user() -> User | None:
    """None unless this is root, on behalf of someone else."""
    uid, gid = os.environ.get("SUDO_UID", ""), os.environ.get("SUDO_GID", "")
    return User(int(uid), int(gid)) if os.geteuid() == 0 and uid.isdecimal() and gid.isdecimal() and int(uid) else None
