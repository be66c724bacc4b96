"""Compiles a function with numba, and caches its machine code on disk in a way that cannot fail a run.

With numba's own `cache=True`, a damaged file or a full disk raises an error in every process until somebody deletes the
file, and damage inside the machine code crashes the interpreter. Here, what cannot be trusted is compiled again.
"""

import hashlib
import pickle
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.serialize import dumps


def compiled(function: Any) -> Any:
    """Compile a function as `numba.njit(nogil=True, cache=True)` would, but with a cache that cannot fail."""
    dispatcher = numba.njit(nogil=True)(function)
    with suppress(RuntimeError):  # No folder is writable, so each process compiles for itself.
        # This is all that `enable_caching` does, but numba has no public way to name the cache's class.
        dispatcher._cache = _OptionalCache(function)
    return dispatcher


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """A numba cache that treats every failure as a miss.

    Unpickling a damaged file can raise any exception, so all are caught.
    """

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, source_stamp)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:
            # Saving reads the index too, so it must be emptied before the new code can be saved.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, code: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, code)


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """numba's index (.nbi) and data files (.nbc), with a checksum in each data file."""

    def save(self, key: Any, code: Any) -> None:
        pickled = dumps(code)
        super().save(key, (self._checksum(key, pickled), pickled))

    def load(self, key: Any) -> Any:
        entry = super().load(key)
        if entry is None:
            return None
        checksum, pickled = entry
        return pickle.loads(pickled) if checksum == self._checksum(key, pickled) else None

    def _checksum(self, key: Any, pickled: bytes) -> bytes:
        """Hash the machine code together with what it was compiled for.

        numba writes the index first, and reuses the names of data files. So after a kill or a full disk, the index can
        name a sound file that holds the code for other argument types, or for an earlier version of the source.
        """
        compiled_for = repr((numba.__version__, self._source_stamp, key))
        return hashlib.sha256(compiled_for.encode() + pickled).digest()
