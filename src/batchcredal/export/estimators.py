"""Convert a fitted estimator, or a list of them, to ONNX graphs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import get_tags

from batchcredal.decide.grid import Floats, Indices, Mask
from batchcredal.errors import BatchcredalError, ModelError, UsageError, listed
from batchcredal.export import probes
from batchcredal.export.choosing import Ask
from batchcredal.export.conversion import Conversion, check_some_row_is_accepted
from batchcredal.export.graphs.boosters.lightgbm import is_integer_array
from batchcredal.export.graphs.category_codes import MADE_UP_TEXTS
from batchcredal.export.graphs.classifiers import Boosters, check_suits_trees, classifier_graph, needs_scaling
from batchcredal.export.graphs.forest import forest_graph
from batchcredal.export.graphs.preprocessing import Preprocessing
from batchcredal.export.graphs.trees import Tree
from batchcredal.export.originals import REFUSALS, Originals, Source
from batchcredal.export.parity import blocks
from batchcredal.export.readers.containers import Container
from batchcredal.export.readers.feeds import Feed
from batchcredal.export.readers.input_names import fitted_names, input_names, takes_one_text
from batchcredal.export.readers.libraries import is_from
from batchcredal.export.readers.unpacking import (
    Fold,
    Member,
    check_gives_probabilities,
    members_of,
    note_any_threshold,
    unpacked,
    unwrapped,
)
from batchcredal.export.refusals import cannot_export, summary_of
from batchcredal.export.sparse_fitting import shows_sparse_fitting
from batchcredal.model.classes import Classes
from batchcredal.model.manifest import check_size

_STORED_ZEROS = (
    "XGBoost tells a zero that a sparse matrix stores from an absent entry, which a table cannot do. If the sample "
    "stores zeros, call eliminate_zeros() on the matrix, and fit again."
)

# With a large vocabulary, only the sample's first rows are compared: as many as have this many values, or the second.
_MOST_COMPARED_VALUES = 2**26
_LEAST_COMPARED_ROWS = 500


class EstimatorConverter:
    """Reads the members and preprocessing of fitted estimators, and writes them as ONNX graphs.

    The estimators are read twice. The first reading finds the features and their categories, which is enough to make up
    a valid row. The second follows such a row, in the sample's kind of container, to see what arithmetic each step
    really does.

    `choose` decides which container the estimators are called with. It is one of the functions in `choosing`, and is
    given a function that makes the `Originals` for any container.
    """

    def __init__(
        self, estimator: Any, sample: Container, choose: Callable[[Ask], Originals], is_sparse: bool | None
    ) -> None:
        self._is_list = isinstance(estimator, list | tuple)
        given = list(estimator) if self._is_list else [estimator]
        if not given:
            raise ModelError("The list of members is empty. Give at least one fitted classifier.")
        for one in given:
            check_gives_probabilities(unwrapped(one))
            note_any_threshold(one)
        sources = [Source(one, input_names(one, sample.table)) for one in given]
        self._names = list(dict.fromkeys(name for source in sources for name in source.names))
        self._read(sources, sample, None)
        self._classes = _all_classes(self._wholes)
        check_size(len(self._members), len(self._classes))
        structure = self._preprocessing
        sources = list(map(self._with_native_categories, sources, self._unpacked, strict=True))
        self._originals = choose(lambda container: Originals(sources, self._names, structure, container))
        check_some_row_is_accepted(self._originals.sample)
        container = self._originals.container
        if is_sparse and all(map(fitted_names, given)):
            raise UsageError(
                "The estimator was fitted on a data frame, not on a sparse matrix. Leave out sparse=True or --sparse."
            )
        sources = [self._with_sparseness(source, is_sparse) for source in sources]
        if any(source.is_sparse is not None for source in sources):
            self._originals = Originals(sources, self._names, structure, container)
        try:
            self._read(sources, container, self._originals.example())
            self._examples = [reader.feed.example for reader in self._readers]
        except REFUSALS as error:
            if isinstance(error, BatchcredalError):
                raise
            raise _fails("estimator", error) from error
        self._is_scaled = {
            id(one.estimator) for one, own in zip(self._wholes, self._unpacked, strict=True) if needs_scaling(own)
        }
        self._is_scaled |= {id(member.estimator) for member in self._members if needs_scaling(member)}

    def convert(self) -> Conversion:
        indices = self._preprocessing.indices
        boosters = Boosters()
        are_trees = all(isinstance(member.estimator, DecisionTreeClassifier) for member in self._members)
        trees = [boosters.trees(member, indices) for member in self._members]
        if are_trees:
            check_suits_trees(column.accuracy for column in self._preprocessing.columns)
            placed = [
                replace(tree, value=self._placed(tree.value, member))
                for (tree,), member in zip(trees, self._members, strict=True)
            ]
            graphs = [forest_graph(placed, len(indices))]
        else:
            graphs = [
                classifier_graph(member, indices, self._positions(member), len(self._classes), boosters)
                for member in self._members
            ]
        originals = self._originals
        width = sum(feature.size for feature in originals.manifest_features)
        return Conversion(
            source="list" if self._is_list else type(self._wholes[0].estimator).__name__,
            features=originals.manifest_features,
            classes=self._classes,
            member_names=[f"a {_name_of(member.estimator)}" for member in self._members],
            preprocessing=self._preprocessing.graph(np.float32 if are_trees else np.float64, originals.for_null)
            if self._preprocessing.is_needed
            else None,
            graphs=graphs,
            original=self._on_made_up,
            sample=originals.sample,
            original_on_sample=self._on_sample,
            compared=originals.comparable[: max(_LEAST_COMPARED_ROWS, _MOST_COMPARED_VALUES // width)],
            probes=lambda sample: self._probes(sample, [tree for own in trees for tree in own]),
            as_input=originals.as_input,
            advice=_STORED_ZEROS if any(map(_is_sparse_xgboost, self._readers)) else "",
        )

    def _read(self, sources: Sequence[Source], container: Container, example: Any) -> None:
        """Find the members, and the columns that they need. Without an `example`, only the structure is found."""
        self._wholes = [source.as_member(self._names, container, example) for source in sources]
        self._unpacked = list(map(unpacked, self._wholes))
        self._members = self._unpacked if self._is_list else members_of(self._unpacked[0])
        self._readers = [reader for member in self._members for reader in member.readers()]
        self._preprocessing = Preprocessing.of(self._readers, self._names)

    def _with_native_categories(self, source: Source, member: Member) -> Source:
        """Note which columns a booster inside the source takes as pandas categories."""
        native = Preprocessing.of(list(member.readers()), self._names).native_encodings
        strictest_last = sorted(native, key=lambda found: found[1].refuses_unknown)
        categories = {self._names[index]: encoding for index, encoding in strictest_last}
        # Given a categorical column in any other container, LightGBM ends the whole process.
        return replace(source, categories=categories, needs_pandas=bool(native) and member.holds("lightgbm"))

    def _with_sparseness(self, source: Source, is_sparse: bool | None) -> Source:
        """Mark the source as fitted on a sparse matrix or not, if the user or its XGBoost splits say which."""
        if fitted_names(source.estimator) or takes_one_text(source.estimator):
            return source
        one = unpacked(source.as_member(self._names, self._originals.container))
        if is_sparse is not None:
            # A list may also hold members that take no sparse matrix, and so were not fitted on one.
            takes_sparse = one.holds("xgboost") or get_tags(source.estimator).input_tags.sparse
            return replace(source, is_sparse=is_sparse and takes_sparse)
        rows = next(blocks(self._originals.comparable, len(self._preprocessing.columns)), None)
        if one.holds("xgboost") and rows is not None and shows_sparse_fitting(one, self._originals.given(rows)):
            return replace(source, is_sparse=True)
        return source

    def _positions(self, member: Member) -> list[int]:
        """Return the position of each of the member's classes among all the model's classes."""
        return [int(self._classes.position(value) or 0) for value in member.classes]

    def _placed(self, probabilities: Any, member: Member) -> Floats:
        """Widen a member's probabilities to all the model's classes, with 0 for those that it never saw."""
        if member.classes == self._classes.values:
            return np.asarray(probabilities)
        placed = np.zeros((len(probabilities), len(self._classes)))
        placed[:, self._positions(member)] = probabilities
        return placed

    def _on_sample(self, positions: Indices) -> Iterator[Floats]:
        return self._answers(self._originals.given(positions), len(positions))

    def _on_made_up(self, rows: Floats) -> Iterator[Floats]:
        """Return the original probabilities for made-up rows, as `Conversion.original` does.

        Rows that fit the sample's column types go in a batch of their own. Otherwise a fraction in another row would
        turn a whole column of integers into floats.
        """
        fit = self._originals.frames.fit(rows).all(axis=1)
        batches = [batch for batch in (np.flatnonzero(fit), np.flatnonzero(~fit)) if len(batch)]
        order = np.argsort(np.concatenate(batches))
        answers = (self._answers(self._originals.made_up(rows[batch]), len(batch)) for batch in batches)
        return (np.concatenate(parts)[order] for parts in zip(*answers, strict=True))

    def _answers(self, frame: Any, row_count: int) -> Iterator[Floats]:
        """Yield each member's probabilities, then each whole estimator's, for the first `row_count` rows."""
        shared: dict[Feed, Any] = {}
        # The members share the outputs of their common steps. A whole estimator starts again from the frame, because a
        # step that works in place may have changed those outputs.
        asked = [(member, shared) for member in ([] if self._is_list else self._members)]
        for member, done in [*asked, *((one, {}) for one in self._wholes)]:
            try:
                probabilities = member.probabilities(frame, done)
            except REFUSALS as error:
                raise _fails(_name_of(member.estimator), error) from error
            if id(member.estimator) in self._is_scaled:
                probabilities = probabilities / probabilities.sum(axis=1, keepdims=True)
            yield self._placed(probabilities[:row_count], member)

    def _rigid_slots(self) -> Mask:
        """Return a mask of the slots in which no probe may widen integers or booleans to float64.

        In these slots the column's type decides the library's arithmetic, so a wider type would change the answers.
        """
        types = self._originals.frames.types
        if self._originals.frames.has_null_booleans:
            return np.ones(len(types), dtype=bool)
        for reader, example in zip(self._readers, self._examples, strict=True):
            if is_from("lightgbm", reader.estimator) and is_integer_array(example):
                return np.ones(len(types), dtype=bool)
        # Integers of up to two bytes are computed in float32 where they stand beside float32 columns.
        return np.array([self._preprocessing.rounds and kind.itemsize <= 2 for kind in types])

    def _probes(self, sample: Floats, trees: Sequence[Tree]) -> tuple[Floats, Floats]:
        """Make the rows to store in the manifest and the further rows to check, as `Conversion.probes` does."""
        features = self._originals.features
        frames = self._originals.frames
        rng = np.random.default_rng(0)
        width = sample.shape[1]
        rigid = self._rigid_slots()
        preprocessing = self._preprocessing

        def scattered(count: int) -> Floats:
            in_formulas = np.isin(preprocessing.sources, list(preprocessing.in_formulas))
            return probes.without_new_negatives(probes.scattered(features, sample, count, rng), sample, in_formulas)

        stored = scattered(probes.scattered_count(len(preprocessing.places)))
        stored[:, np.isin(preprocessing.sources, list(preprocessing.vocabularies))] %= MADE_UP_TEXTS
        stored = probes.with_missing(features, stored, rng)
        trying = probes.with_missing(features, scattered(len(stored)), rng)
        if trees:
            # The last column is for the splits on what a booster derives for itself, which no probe can aim at.
            at_splits = probes.at_splits(trees, len(preprocessing.columns) + 1, rng)[:, :-1]
            trying = np.concatenate([trying, preprocessing.traced_back(at_splits, scattered(len(at_splits)))])
        # A job may later bring fractions and NULLs in a column of integers, so these are tried too where they can be.
        widened = frames.conformed(trying, rigid)
        in_own_types = frames.conformed(widened[~frames.fit(widened).all(axis=1)], np.ones(width, dtype=bool))
        trying = np.concatenate([widened, in_own_types])
        nullable = np.repeat([feature.nullable for feature in features], [feature.size for feature in features])
        is_valid = (np.isfinite(trying) | (np.isnan(trying) & nullable)).all(axis=1)
        return frames.conformed(stored, rigid), trying[is_valid]


def _is_sparse_xgboost(reader: Member) -> bool:
    return is_from("xgboost", reader.estimator) and reader.feed.is_sparse


def _name_of(estimator: Any) -> str:
    return f"calibrated {_name_of(estimator.estimator)}" if isinstance(estimator, Fold) else type(estimator).__name__


def _fails(name: str, error: Exception) -> ModelError:
    return cannot_export(
        f"the {name}, which fails on rows that it should take ({summary_of(error)})",
        "give the sample in the container and types that it was fitted on",
    )


def _all_classes(wholes: Sequence[Member]) -> Classes:
    """Return the classes of a single estimator in its own order, or the sorted union of those of several."""
    own = [Classes(one.classes) for one in wholes]
    if len({classes.type for classes in own}) > 1:
        kinds = " and ".join(dict.fromkeys(listed(classes.values, 3) for classes in own))
        raise ModelError(f"The members' classes are of different types: {kinds}. Train them all on the same labels.")
    return own[0] if len(own) == 1 else Classes(sorted({value for classes in own for value in classes.values}))
