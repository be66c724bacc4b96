"""Reads a CatBoost model, from its own JSON form."""

import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchcredal.export.graphs.boosters.booster import Booster, Margin, from_margins, sigmoid
from batchcredal.export.graphs.boosters.catboost_categories import DerivedColumns
from batchcredal.export.graphs.trees import Tree
from batchcredal.export.nodes.tensor import Tensor
from batchcredal.export.readers.columns import Column
from batchcredal.export.refusals import cannot_export

_LOSSES = ("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll")
# A symmetric tree is written out in full, and this many leaves take about 500 MB.
_MOST_LEAVES = 2**24
_LONGEST_CODE = 12  # Codes that are padded with zeros, such as "00420", are recognised up to this many digits.


class _Split(NamedTuple):
    column: int
    border: float  # A greater value goes right.
    missing_left: bool


def read_catboost(estimator: Any) -> Booster:
    if (loss := loss_of(estimator)) not in _LOSSES:
        raise cannot_export(f'CatBoost\'s loss_function "{loss}"')
    if estimator.get_tree_leaf_counts().sum() > _MOST_LEAVES:
        raise cannot_export(f"a CatBoost model with over {_MOST_LEAVES:,} leaves", "fit it with a smaller depth")
    with tempfile.TemporaryDirectory() as folder:
        estimator.save_model(str(file := Path(folder, "model.json")), format="json")
        stored = json.loads(file.read_bytes())
    derived = DerivedColumns(stored, len(estimator.feature_names_))
    # A split names itself by its place in this list.
    splits = [
        _Split(feature["flat_feature_index"], border, feature["nan_value_treatment"] != "AsTrue")
        for feature in stored["features_info"].get("float_features", [])
        for border in feature["borders"] or []
    ] + [_Split(column, border, True) for column, border in derived.borders]
    scale, bias = stored["scale_and_bias"]
    count = len(bias)
    trees = [_symmetric_tree(tree, splits, count) for tree in stored.get("oblivious_trees", [])]
    trees += [_other_tree(tree, splits, count) for tree in stored.get("trees", [])]
    for tree in trees:
        tree.value[:] *= scale

    def link(margins: Tensor) -> Tensor:
        return sigmoid(margins) if loss == "MultiClassOneVsAll" else from_margins(margins, count)

    margins = [Margin(np.array(bias, dtype=np.float64), trees)]
    return Booster(margins, link, lambda x, _: derived.after(x), has_hash_of=derived.has_hash_of)


def check_spellings(columns: Sequence[Column], has_hash_of: Callable[[int, object], bool]) -> None:
    """Refuse a sample with numbers or booleans where the model was fitted on their text, such as "13.0" or "True".

    CatBoost would take each for a category that it has never seen. The parity check asks it with the same sample, and
    so cannot notice.
    """
    for index, column in enumerate(columns):
        if {step.kind for step in column.steps} - {"impute"} != {"hash"}:
            continue
        values = [value for value in column.sampled().values if isinstance(value, int | float)]
        if any(has_hash_of(index, value) for value in values):
            continue
        for value in values:
            for text in _other_spellings(value):
                if has_hash_of(index, text):
                    raise cannot_export(
                        f'a CatBoost model that knows the category "{text}" with a sample that has {value} for it',
                        "give that column as text, in a Parquet file or a data frame",
                    )


def _other_spellings(value: float) -> list[str]:
    if isinstance(value, bool):
        return [str(value), str(value).lower(), str(value).upper()]
    return [f"{value:.1f}", f"{value:.2f}", *(f"{value:0{width}.0f}" for width in range(2, _LONGEST_CODE + 1))]


def loss_of(estimator: Any) -> str:
    return str(estimator.get_all_params()["loss_function"]).partition(":")[0]


def _symmetric_tree(stored: dict[str, Any], splits: list[_Split], count: int) -> Tree:
    """The first split gives the lowest bit of a leaf's number, so it is the last on the way down."""
    levels = [splits[split["split_index"]] for split in reversed(stored["splits"] or [])]
    split_count = 2 ** len(levels) - 1
    nodes = np.arange(2 * split_count + 1)
    columns, borders, missing_left = (
        np.repeat(values, 2 ** np.arange(len(levels) + 1)) for values in zip(*levels, (0, 0, False), strict=True)
    )
    values = np.concatenate([np.zeros((split_count, count)), np.reshape(stored["leaf_values"], (-1, count))])
    left = np.where(nodes < split_count, 2 * nodes + 1, -1)
    return Tree(left, left + 1, columns, borders.astype(np.float32), missing_left, values)


def _other_tree(root: dict[str, Any], splits: list[_Split], count: int) -> Tree:
    nodes = [root]
    rows = []
    for node in nodes:  # The list grows as children are found, so the walk is breadth first.
        if "split" in node:
            rows.append((len(nodes), *splits[node["split"]["split_index"]], np.zeros(count)))
            nodes += [node["left"], node["right"]]
        else:
            rows.append((-1, 0, 0, False, np.reshape(node["value"], count)))
    left, columns, borders, missing_left, values = map(np.array, zip(*rows, strict=True))
    return Tree(left, left + 1, columns, borders.astype(np.float32), missing_left, values.astype(np.float64))
