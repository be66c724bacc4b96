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

# The share of rows with a twin is about the chance that a new row matches one by coincidence.
_MOST_TWINS = 0.05
_PREFIX_BITS = 18


def feature_signatures(matrix: Matrix) -> Signatures:
    """A hash of each row as the model sees it, so the columns' types in the two tables do not matter."""
    salts = np.random.default_rng(0).integers(2**63, size=matrix.shape[1], dtype=np.uint64) * 2 + 1
    bits = matrix.astype(np.float32, copy=False).view(np.uint32)
    return np.asarray(np.einsum("kr,k->r", bits.T, salts))


def key_signatures(key: pa.Table | pa.RecordBatch) -> Signatures:
    """Of the keys as text."""
    signatures = np.zeros(key.num_rows, dtype=np.uint64)
    for seed, column in enumerate(key.columns):
        is_binary = pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type)
        text = column if is_binary else column.cast(pa.large_string())
        signatures += pl.Series(text.cast(pa.large_binary())).hash(seed).to_numpy()
    return signatures


class CalibrationSignatures:
    """A row is the same if its features are, and its key too where the calibration rows have one.

    The key alone would not do: a customer comes back every night.
    """

    def __init__(self, features: Signatures, keys: Signatures | None, key: Sequence[str]) -> None:
        self.row_count, self._key = len(features), list(key)
        distinct, counts = np.unique(features, return_counts=True)
        is_telling = keys is not None or counts[counts > 1].sum() <= _MOST_TWINS * len(features)
        distinct = distinct if is_telling else distinct[:0]
        self._features, self._has_prefix = pa.array(distinct), np.zeros(2**_PREFIX_BITS, dtype=bool)
        self._has_prefix[_prefixes(distinct)] = True
        self._with_keys = None if keys is None else pa.array(features + keys)

    def find(self, features: Signatures, carried: pa.Table) -> Indices:
        """The places of the calibration rows among these."""
        places = np.flatnonzero(self._has_prefix.take(_prefixes(features)))  # which rules out most rows quickly
        places = places[_places_in(features[places], self._features)]
        if self._with_keys is None or not len(places):
            return places
        keys = key_signatures(carried.select(self._key).take(places))
        return places[_places_in(features[places] + keys, self._with_keys)]


def _prefixes(signatures: Signatures) -> Indices:
    return (signatures >> np.uint64(64 - _PREFIX_BITS)).astype(np.intp)


def _places_in(signatures: Signatures, known: pa.Array) -> Indices:
    return np.flatnonzero(pc.is_in(signatures, known).to_numpy(zero_copy_only=False))
