"""Short names for ids, files and folders: hashed from their contents, or random."""

import hashlib
import secrets


def short_hash(*parts: object) -> str:
    """Return the first 16 hex digits (64 bits) of the SHA-256 of the parts' `repr`."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def unique_name() -> str:
    return secrets.token_hex(6)
