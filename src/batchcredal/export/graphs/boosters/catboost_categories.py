"""The columns that CatBoost derives from its categorical features, which arrive as hashes.

It has two kinds. A flag says that a feature has one value. A *statistic*, or CTR, is learned from the training rows
that share a *combination*: the values of some categories, and the outcomes of some splits and flags. Each combination
of values is found by a 64-bit key.
"""

import json
from functools import cached_property, partial, reduce
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchcredal.export.nodes.tensor import Tensor
from batchcredal.model.matching import category_hash

# Each value v of a combination turns its key k into M * (k + M * v), modulo 2^64.
_M = 0x4906BA494954CB65
_UNUSED_KEY = 2**64 - 1  # It marks an empty place in CatBoost's hash table.
# Each combination's keys are shifted by its own multiple of this odd number, so that one lookup serves them all.
_SHIFT = 0x9E3779B97F4A7C15


class DerivedColumns:
    """The flags and then the statistics of a stored model. They follow the classifier's own `width` columns."""

    def __init__(self, stored: dict[str, Any], width: int) -> None:
        features = stored["features_info"]
        self._floats = features.get("float_features", [])
        self._categoricals = features.get("categorical_features", [])
        self._statistics = features.get("ctrs", [])
        self._counts = stored.get("ctr_data", {})
        self._flags = [
            (feature["flat_feature_index"], value)
            for feature in self._categoricals
            for value in feature.get("values", [])
        ]
        by_column = [*[[0.5]] * len(self._flags), *(statistic["borders"] for statistic in self._statistics)]
        # Every split on these columns, in CatBoost's order.
        self.borders = [(column, border) for column, own in enumerate(by_column, width) for border in own]

    def has_hash_of(self, column: int, category: object) -> bool:
        """Whether a category has a flag, or a statistic that is of its column alone."""
        signed = int(np.uint32(category_hash(category)).view(np.int32))
        return (column, signed) in self._flags or str(_M * _M * signed % 2**64) in self._own_keys.get(column, ())

    @cached_property
    def _own_keys(self) -> dict[int, set[str]]:
        keys = {}
        for statistic in self._statistics:
            first, *others = statistic["elements"]
            if not others and first["combination_element"] == "cat_feature_value":
                stored = self._counts[statistic["identifier"]]
                column = self._categoricals[first["cat_feature_index"]]["flat_feature_index"]
                keys[column] = set(stored["hash_map"][:: stored["hash_stride"]])
        return keys

    def after(self, x: Any) -> Tensor:
        """Add the nodes that put these columns after the classifier's own, as float32."""
        graph = x.graph
        parts = [graph.cast(_transposed(x).name, np.float32)]
        if self._categoricals:
            # CatBoost reads a hash as a signed 32-bit number.
            signed = _transposed(np.where(x.node("Less", x, 2**31), x, x - 2**32))
        if self._flags:
            columns, values = zip(*self._flags, strict=True)
            is_equal = x.node("Equal", _rows(signed, columns), np.array(values)[:, None])
            parts.append(graph.cast(is_equal.name, np.float32))
        if self._statistics:
            parts.append(self._statistics_of(signed, _transposed(x.in_float32())))
        return Tensor(graph, graph.add("Transpose", graph.add("Concat", *parts, axis=0)))

    def _statistics_of(self, signed: Tensor, floats: Tensor) -> str:
        """Add the nodes for the statistics, [statistics, rows]. A column at a time is quicker to pick than a row."""
        graph = signed.graph
        combinations = sorted(dict.fromkeys(map(_combination, self._statistics)), key=len)
        stored = [_stored_counts(self._counts[statistic["identifier"]]) for statistic in self._statistics]
        owners = np.array([combinations.index(_combination(statistic)) for statistic in self._statistics])
        keys = [
            np.unique(np.concatenate([stored[own][0] for own in np.flatnonzero(owners == number)]))
            for number in range(len(combinations))
        ]
        shifts = _wrapped([_SHIFT * number for number in range(len(combinations))])
        known = np.concatenate([own + shift for own, shift in zip(keys, shifts, strict=True)])
        shifted = graph.add("Add", self._keys(combinations, signed, floats), graph.constant(shifts[:, None]))
        found = graph.looked_up(shifted, known)
        # A key that is not known gets the place after its combination's last, where each table has the prior alone.
        ends = np.cumsum(list(map(len, keys)))
        places = graph.add("Min", found, graph.constant(ends[:, None]))
        tables = [
            self._table(statistic, *own, keys[owner])
            for statistic, own, owner in zip(self._statistics, stored, owners, strict=True)
        ]
        offsets = np.cumsum(list(map(len, tables))) - 1 - ends[owners]
        places = graph.add("Add", graph.add("Gather", places, graph.constant(owners)), graph.constant(offsets[:, None]))
        # For single values, GatherElements is several times as quick as Gather.
        values = graph.add("GatherElements", graph.constant(np.concatenate(tables)), graph.reshape(places, [-1]))
        return graph.reshape(values, [len(tables), -1])

    def _keys(self, combinations: list[tuple[str, ...]], signed: Tensor, floats: Tensor) -> str:
        """Add the nodes for each combination's key. Multiplied out, that is a sum of values times powers of M.

        The combinations must be in order of length. Each product is made once, however many of them share it.
        """
        graph = signed.graph
        sums = [[(element, len(own) - place + 1) for place, element in enumerate(own)] for own in combinations]
        terms = sorted({term for own in sums for term in own}, key=lambda term: (self._test(term[0])[0], term))
        values = []
        for kind, alike in groupby((self._test(element) for element, _ in terms), key=itemgetter(0)):
            _, columns, constants = zip(*alike, strict=True)
            own = _rows(signed if kind in ("Cast", "Equal") else floats, columns)
            if kind != "Cast":
                own = own.node(kind, own, np.array(constants)[:, None])
            values.append(graph.cast((~own if kind == "LessOrEqual" else own).name, np.int64))
        weights = graph.constant(_wrapped([_M**power for _, power in terms])[:, None])
        products = graph.add("Mul", graph.add("Concat", *values, axis=0), weights)
        row_of = {term: row for row, term in enumerate(terms)}
        keys = []
        for _, equally_long in groupby(sums, key=len):
            by_place = np.array([[row_of[term] for term in own] for own in equally_long]).T
            picked = [graph.add("Gather", products, graph.constant(rows)) for rows in by_place]
            keys.append(reduce(partial(graph.add, "Add"), picked))
        return graph.add("Concat", *keys, axis=0)

    def _test(self, stored_element: str) -> tuple[str, int, float]:
        """Return the operator that gives an element's value, with its column and the constant to compare that with.

        A category's hash is only cast. The opposite of LessOrEqual is for a split that a missing value passes.
        """
        element = json.loads(stored_element)
        if element["combination_element"] == "float_feature":
            feature = self._floats[element["float_feature_index"]]
            operator = "LessOrEqual" if feature["nan_value_treatment"] == "AsTrue" else "Greater"
            return operator, feature["flat_feature_index"], float(np.float32(element["border"]))
        column = self._categoricals[element["cat_feature_index"]]["flat_feature_index"]
        return ("Equal", column, element["value"]) if "value" in element else ("Cast", column, 0)

    def _table(
        self, statistic: dict[str, Any], own_keys: NDArray[np.int64], counts: Any, keys: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        """Return a statistic's value for each of `keys`, and last for any other key. CatBoost uses float32."""
        placed = np.zeros((len(keys) + 1, counts.shape[1]))
        placed[np.searchsorted(keys, own_keys)] = counts
        target = statistic["target_border_idx"]
        match statistic["ctr_type"]:
            case "Borders":
                hits, total = placed[:, target + 1 :].sum(axis=1), placed.sum(axis=1)
            case "Buckets":
                hits, total = placed[:, target], placed.sum(axis=1)
            case "Counter" | "FeatureFreq":
                hits, total = placed[:, 0], self._counts[statistic["identifier"]]["counter_denominator"]
            case _:  # The others hold the sum of the targets, and their number.
                hits, total = placed.T
        numerator = np.float32(hits) + np.float32(statistic["prior_numerator"])
        denominator = np.float32(total) + np.float32(statistic["prior_denomerator"])  # CatBoost's own spelling
        return np.asarray((numerator / denominator + np.float32(statistic["shift"])) * np.float32(statistic["scale"]))


def _combination(statistic: dict[str, Any]) -> tuple[str, ...]:
    return tuple(map(json.dumps, statistic["elements"]))


def _stored_counts(stored: dict[str, Any]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return the keys of one of CatBoost's tables, and the counts of each. It stores them all in one flat list."""
    rows = np.array(stored["hash_map"], dtype=object).reshape(-1, stored["hash_stride"])
    rows = rows[rows[:, 0] != str(_UNUSED_KEY)]
    return _wrapped([int(key) for key in rows[:, 0]]), rows[:, 1:].astype(np.float64)


def _wrapped(numbers: list[int]) -> NDArray[np.int64]:
    return np.array([number % 2**64 for number in numbers], dtype=np.uint64).view(np.int64)


def _transposed(x: Any) -> Tensor:
    return x.node("Transpose", x)


def _rows(x: Tensor, wanted: Any) -> Tensor:
    return Tensor(x.graph, x.graph.add("Gather", x.name, x.graph.constant(np.array(wanted))))
