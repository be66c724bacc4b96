"""Short hashes, for ids and for the names of folders."""

import hashlib


def short_hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
