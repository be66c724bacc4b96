"""Recognising calibration rows among the rows that are scored. They would flatter the measured coverage."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from batchcredal.decide.grid import Indices
from batchcredal.model.graph import Matrix

Signatures = NDArray[np.uint64]

# Twins are calibration rows with equal features. Their share is about the chance that a new row matches a calibration
# row by coincidence, so above this share the features alone are not taken to identify a row.
_MOST_TWINS = 0.05
# This many leading bits of a signature index a look-up table, which rules out most rows before the exact search.
_PREFIX_BITS = 18


def feature_signatures(matrix: Matrix) -> Signatures:
    """Hash each row of the model's input matrix, so that the columns' types in the user's tables do not matter."""
    # Each column gets an odd random multiplier. The seed is fixed so that every call gives a row the same hash.
    salts = np.random.default_rng(0).integers(2**63, size=matrix.shape[1], dtype=np.uint64) * 2 + 1
    bits = matrix.astype(np.float32, copy=False).view(np.uint32)
    return np.asarray(np.einsum("kr,k->r", bits.T, salts))


def key_signatures(key: pa.Table | pa.RecordBatch) -> Signatures:
    """Hash each row's key as text, so that the key's types in the user's tables do not matter."""
    signatures = np.zeros(key.num_rows, dtype=np.uint64)
    for seed, column in enumerate(key.columns):
        is_binary = pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type)
        text = column if is_binary else column.cast(pa.large_string())
        signatures += pl.Series(text.cast(pa.large_binary())).hash(seed).to_numpy()
    return signatures


class CalibrationSignatures:
    """The hashes of the calibration rows, for finding those rows among the scored ones.

    A scored row is a calibration row if it has the same features, and also the same key if the calibration rows have
    one. The key alone would not be enough, since a customer comes back every night with new features.
    """

    def __init__(self, features: Signatures, keys: Signatures | None, key: Sequence[str]) -> None:
        self.row_count = len(features)
        self._key = list(key)
        distinct, counts = np.unique(features, return_counts=True)
        is_telling = keys is not None or counts[counts > 1].sum() <= _MOST_TWINS * len(features)
        distinct = distinct if is_telling else distinct[:0]
        self._features = pa.array(distinct)
        self._has_prefix = np.zeros(2**_PREFIX_BITS, dtype=bool)
        self._has_prefix[_prefixes(distinct)] = True
        self._with_keys = None if keys is None else pa.array(features + keys)

    def find(self, features: Signatures, carried: pa.Table) -> Indices:
        """Return the positions of the calibration rows among some scored rows. `carried` holds those rows' keys."""
        positions = np.flatnonzero(self._has_prefix.take(_prefixes(features)))  # This rules out most rows quickly.
        positions = positions[_positions_in(features[positions], self._features)]
        if self._with_keys is None or not len(positions):
            return positions
        keys = key_signatures(carried.select(self._key).take(positions))
        return positions[_positions_in(features[positions] + keys, self._with_keys)]


def _prefixes(signatures: Signatures) -> Indices:
    return (signatures >> np.uint64(64 - _PREFIX_BITS)).astype(np.intp)


def _positions_in(signatures: Signatures, known: pa.Array) -> Indices:
    return np.flatnonzero(pc.is_in(signatures, known).to_numpy(zero_copy_only=False))
