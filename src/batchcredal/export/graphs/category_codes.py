"""The codes of a categorical feature: the value that each stands for, and what the steps make of it.

A feature of text gets codes too, but only inside the export, where they stand for the texts that are tried.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd

from batchcredal.decide.grid import Floats
from batchcredal.errors import listed
from batchcredal.export.readers.columns import LOOKED_UP, NAN, Column, Encoding, Step, unknown_to
from batchcredal.export.refusals import cannot_export
from batchcredal.model.manifest import ClassValue
from batchcredal.model.matching import category_hash

# The first codes of a text stand for this many made-up texts. Only those are ever stored with the model.
MADE_UP_TEXTS = 12
_TERMS_IN_A_TEXT = 8


def head_length(column: Column) -> int:
    """How many steps it takes for a category or a text to become a number, or 0 if it never does."""
    leading = takewhile(lambda step: step.kind in LOOKED_UP or step.kind == "count", column.steps)
    kinds = [step.kind for step in leading]
    if "count" in kinds:
        return kinds.index("count") + 1
    return max((number for number, kind in enumerate(kinds, 1) if kind != "impute"), default=0)


def code_values(columns: Sequence[Column], name: str) -> list[Any]:
    """Return the value that each code of a source stands for, or [] if the source is only ever a number.

    The known categories come first, then NaN for a missing value, and last a value that no encoder knows.
    """
    if not any(step.kind in ("encode", "hash", "count") for column in columns for step in column.steps):
        return []
    firsts = [next((step for step in column.steps if step.kind != "impute"), Step("Add")) for column in columns]
    kinds = {step.kind for step in firsts}
    if not all(map(head_length, columns)) or kinds == {"indicate"} or ("count" in kinds and len(kinds) > 1):
        uses = "as text and otherwise" if "count" in kinds else "as a category and as a number"
        raise cannot_export(f'a model that uses "{name}" both {uses}', "give it twice, under two names")
    sampled = list(columns[0].sampled().values) if kinds & {"hash", "count"} else []
    known: list[Any]
    if "count" in kinds:
        known = [*_made_up_texts([step.value for step in firsts]), *map(str, sampled)]
    else:
        encodings = dict.fromkeys(step.subject for step in firsts if step.kind == "encode")
        known = [value for encoding in encodings for value in encoding.categories]
        # CatBoost stores no category's text, so the sample's own stand in. A NULL makes floats of pandas' integers.
        known += [int(value) if isinstance(value, float) and value.is_integer() else value for value in sampled]
    marks = [column.steps[0].subject for column in columns if column.steps[0].kind == "impute"]
    categories = list(dict.fromkeys([*known, *(mark for mark in marks if not pd.isna(mark))]))
    if not all(isinstance(category, ClassValue) for category in categories):
        raise cannot_export(f'the categories of "{name}", {listed(categories, 3)}', "fit with them as text or numbers")
    return [*categories, NAN, unknown_to(categories)]


def fitted_nulls(columns: Sequence[Column]) -> list[Any]:
    """The objects that are known to have stood for NULL in a category when the estimator was fitted, None first.

    scikit-learn tells None from NaN. Only a column's first step proves anything about NaN, since a step may turn None
    into it. An imputer proves it only by an indicator, which it makes for the columns in which it met its mark.
    """
    seen = []
    for column in columns:
        first = column.steps[0]
        if first.kind == "encode":
            seen += first.subject.seen_nulls
        elif first.kind == "indicate" and not first.takes_any_null:
            seen.append(first.subject)
        encodings = [step.subject for step in column.steps if step.kind == "encode"]
        seen += [null for encoding in encodings for null in encoding.seen_nulls if null is None]
    return [null for null in (None, NAN, pd.NA) if any(null is other for other in seen)]


def code_table(values: list[Any], columns: Sequence[Column], head: int) -> Floats:
    """Return what the first `head` steps make of each value, [values, columns]. The columns differ only in the last."""
    (*earlier, last) = columns[0].steps[:head]
    for step in earlier:
        values = _stepped(values, step)
    if last.kind != "encode":
        return np.array([_stepped(values, last)] * len(columns), dtype=float).T
    outputs = [column.steps[head - 1].value for column in columns]
    return np.asarray(last.subject.outputs[np.ix_(_rows_for(values, last.subject), outputs)])


def _made_up_texts(terms: list[str]) -> list[str]:
    """Make up texts from the terms. Each ends with its own number of spaces, so that no two are the same."""
    picks = np.random.default_rng(0).integers(len(terms), size=(MADE_UP_TEXTS, _TERMS_IN_A_TEXT))
    return [" ".join(terms[pick] for pick in own) + " " * number for number, own in enumerate(picks)]


def _stepped(values: list[Any], step: Step) -> list[Any]:
    """Apply a step that is looked up to each of the values."""
    if step.kind == "hash":
        return [NAN if pd.isna(value) else category_hash(value) for value in values]
    if step.kind == "encode":
        encoded = step.subject.outputs[_rows_for(values, step.subject), step.value].tolist()
        return [NAN if np.isnan(value) else value for value in encoded]
    marked = [value is step.subject or value == step.subject for value in values]
    return (
        marked
        if step.kind == "indicate"
        else [step.value if mark else value for value, mark in zip(values, marked, strict=True)]
    )


def _rows_for(values: list[Any], encoding: Encoding) -> list[int]:
    """Return the row of `encoding.outputs` for each of the values."""
    rows = {value: row for row, value in enumerate(encoding.values)}
    return [rows.get(value, -1) for value in values]  # the last is for an unknown value
