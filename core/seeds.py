"""Numbers that follow from the experiment's seed."""

import hashlib


def stable_hash(*parts: object) -> int:
    """64 bits that are the same on every machine and Python."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little")
