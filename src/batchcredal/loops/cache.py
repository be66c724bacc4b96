"""Keeps machine code on disk, in a way that cannot fail a run. What cannot be trusted is compiled again."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

from batchcredal.hashing import short_hash


class CacheEntry:
    """The file for one loop of a `module`, as compiled for one `variant`: its arguments' kinds and the processor.

    The file starts with a checksum of the code, the variant and the `sources`. So a file that is damaged, half written
    or left by another release is never run.
    """

    def __init__(self, module: Path, loop: str, variant: str, sources: Sequence[Path]) -> None:
        self._module = module
        self._name = f"{module.stem}.{loop}.{short_hash(f'{module} {variant}')}.o"
        self._origin = hashlib.sha256(b"".join([variant.encode(), *(source.read_bytes() for source in sources)]))

    def read(self) -> bytes | None:
        for file in self._files():
            with suppress(OSError):
                content = file.read_bytes()
                code = content[self._origin.digest_size :]
                if content == self._checksum(code) + code:
                    return code
        return None

    def write(self, code: bytes) -> None:
        """Write to the first folder that takes the file. If none does, each process compiles for itself."""
        for file in self._files():
            with suppress(OSError):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.unlink(missing_ok=True)
                file.write_bytes(self._checksum(code) + code)
                return

    def _files(self) -> Iterator[Path]:
        """Yield the places to look in. They are the same as for numba's own cache."""
        if chosen := os.environ.get("NUMBA_CACHE_DIR"):
            yield Path(chosen, "batchcredal", self._name)
        else:
            yield self._module.with_name("__pycache__") / self._name
            yield platformdirs.user_cache_path("batchcredal") / self._name

    def _checksum(self, code: bytes) -> bytes:
        checksum = self._origin.copy()
        checksum.update(code)
        return checksum.digest()
