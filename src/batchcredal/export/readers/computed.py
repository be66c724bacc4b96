"""Reads the transformers whose outputs are computed by a formula, or counted in a text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.preprocessing import FunctionTransformer, KBinsDiscretizer, QuantileTransformer
from sklearn.utils import get_tags

from batchcredal.errors import BatchcredalError
from batchcredal.export.nodes.builder import GraphBuilder
from batchcredal.export.nodes.formulas import FORMULAS
from batchcredal.export.nodes.tensor import Accuracy, Tensor
from batchcredal.export.readers.columns import NAN, Column, Computation
from batchcredal.export.readers.feeds import Feed
from batchcredal.export.refusals import cannot_export, summary_of
from batchcredal.model.manifest import Analysis


def only_reshapes(step: FunctionTransformer) -> bool:
    """Whether a function leaves the values as they are. People put one between an imputer and a vectoriser."""
    return any(step.func is function for function in (None, np.ravel, np.squeeze, np.reshape, np.asarray))


def computed(step: Any, columns: Sequence[Column], feed: Feed, name: str) -> list[Column]:
    return _computed(step, columns, feed.is_sparse, feed.then(step.transform), name)


def counted(step: Any, columns: Sequence[Column], feed: Feed, name: str) -> list[Column]:
    """Read a CountVectorizer or a TfidfVectorizer."""
    for option in ("analyzer", "tokenizer", "preprocessor", "strip_accents"):
        if callable(getattr(step, option)):
            raise cannot_export(f'the step "{name}", whose {option} is a function', "use a built-in one")
    (text, *others) = columns
    fills = [earlier.value for earlier in text.steps if earlier.kind == "impute" and earlier.subject in (NAN, None)]
    if others or text.computation or len(fills) < len(text.steps) or step.input != "content":
        raise cannot_export(f'the step "{name}", whose input is not one column of text')
    has_words = step.analyzer == "word"
    analysis = Analysis(
        analyzer=step.analyzer,
        lowercase=step.lowercase,
        strip_accents=step.strip_accents,
        token_pattern=step.token_pattern if has_words else None,
        stop_words=tuple(sorted(step.get_stop_words() or [])) if has_words else None,
        ngram_range=step.ngram_range,
        fill=str(fills[0]) if fills else None,
    )
    counts = [text.then("count", str(term), analysis) for term in step.get_feature_names_out()]
    counts = [column.then("Min", 1) for column in counts] if step.binary else counts
    weighing = getattr(step, "_tfidf", None)
    return counts if weighing is None else _computed(weighing, counts, True, feed.then(step.transform), name)


def _computed(step: Any, columns: Sequence[Column], is_sparse: bool, output: Feed, name: str) -> list[Column]:
    is_function = isinstance(step, FunctionTransformer)

    def formula(x: Tensor) -> Tensor:
        try:
            return FORMULAS[type(step)](step, x, is_sparse)  # type: ignore[no-any-return]
        except BatchcredalError:
            raise
        except Exception as error:  # A user's function may raise anything when it is given a Tensor.
            reason = summary_of(error) if type(error) is TypeError else "it does more than arithmetic on each value"
            if isinstance(error, AttributeError) and isinstance(error.obj, Tensor):
                reason = f"its use of .{error.name} is not supported"
            reason = reason.replace("'Tensor'", "'table'")
            raise cannot_export(
                f'the step "{name}", a {type(step).__name__} ({reason})', "compute that step in the source"
            ) from error

    given = max(column.accuracy for column in columns)
    has_normal_tails = getattr(step, "output_distribution", None) == "normal" and output.has_narrow_floats
    if has_normal_tails or (given == Accuracy.ROUGH and isinstance(step, KBinsDiscretizer | QuantileTransformer)):
        what = f'the step "{name}", which would magnify the last bits of values that are computed in float32'
        raise cannot_export(what, "fit on float64 columns")
    # A trial shows how accurate the formula is, and refuses an unsuitable function before it is called with rows.
    accuracy = formula(Tensor(GraphBuilder(), "trial", given)).accuracy
    # A bin's number is the same in any precision.
    if output.has_narrow_floats and not isinstance(step, KBinsDiscretizer):
        accuracy = Accuracy.ROUGH
    takes_nan = not step.validate if is_function else get_tags(step).input_tags.allow_nan
    computation = Computation(name, columns, formula, takes_nan)
    width = len(columns) if is_function else len(step.get_feature_names_out())
    return [Column(index, (), computation, accuracy) for index in range(width)]
