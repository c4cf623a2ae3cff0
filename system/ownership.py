"""Whether a third user could redirect what root reads or writes at a path."""

import grp
import os
import pwd
import stat
from pathlib import Path

from trainbed.system.sudo import sudo_user

_MOST_LINKS = 40


def third_party_hold(path: Path, owners_only: bool = False) -> str | None:
    """In words, the first hold on the way to it, through every link."""
    user = sudo_user()
    # In a user namespace, / is not root's. And root already runs the code of this file's owner, as on a VM's NFS share.
    trusted = {0, os.stat("/").st_uid, os.stat(__file__).st_uid, *([user.uid] if user else [])}
    here, ahead, links = Path("/"), list(path.absolute().parts), 0
    while ahead and links <= _MOST_LINKS:
        entry = Path(os.path.normpath(here / ahead.pop(0)))
        try:
            status = entry.lstat()
        except OSError:
            here = entry  # it is yet to be made, and a later `..` may lead back
            continue
        if status.st_uid not in trusted:
            return f"{entry} belongs to user {_name(status.st_uid)}"
        if stat.S_ISLNK(status.st_mode):
            ahead, links = [*entry.readlink().parts, *ahead], links + 1
            continue
        # In a sticky folder, such as /tmp, others can add entries but cannot replace ours.
        is_sticky_parent = ahead and status.st_mode & stat.S_ISVTX
        if not owners_only and _others_can_write(status) and not is_sticky_parent:
            return f"other users can write to {entry}"
        here = entry
    return None


def _others_can_write(status: os.stat_result) -> bool:
    return bool(status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and not _is_private(status.st_gid)))


def _is_private(gid: int) -> bool:
    """Ubuntu gives each user a group of their own, and lets it write their folders."""
    try:
        group = grp.getgrgid(gid)
    except KeyError:
        return False
    user = sudo_user()
    name = _name(user.uid) if user and user.gid == gid else "root"
    return group.gr_name == name and set(group.gr_mem) <= {name}


def _name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
