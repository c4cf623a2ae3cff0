"""Whoever typed sudo, to whom files should belong."""

import os
import pwd
from typing import NamedTuple

from trainbed.system.python_variables import start_variables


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
    if os.geteuid() != 0 or not (uid.isdecimal() and gid.isdecimal()) or int(uid) == 0:
        return None
    return User(int(uid), int(gid))


def sudo_prefix() -> str:
    """What to type before this Python to run it as root. sudo drops the variables that it may need to start."""
    kept = [f'{name}="${name}"' for name in start_variables()]
    return " ".join(["sudo", "env", *kept]) if kept else "sudo"
