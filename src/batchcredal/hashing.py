"""Short hashes, for ids and for the names of folders."""

import hashlib


def short_hash(*parts: object) -> str:
    """Return the first 16 hex digits (64 bits) of the SHA-256 of the parts' `repr`."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
