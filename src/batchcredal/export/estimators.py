"""Converting fitted estimators: one of any kind, or a list."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse
from sklearn.tree import DecisionTreeClassifier

from batchcredal.decide.grid import Floats
from batchcredal.errors import ModelError, listed
from batchcredal.export import probes
from batchcredal.export.classifiers import classifier_graph, trees_of
from batchcredal.export.conversion import Conversion
from batchcredal.export.foreign import Reading
from batchcredal.export.forest import forest_graph
from batchcredal.export.frames import Frames, fitted_names, input_names, is_one_array, sample_type
from batchcredal.export.preprocessing import Preprocessing
from batchcredal.export.steps import Column, stacked
from batchcredal.export.trees import Tree
from batchcredal.export.unpacking import Feed, Member, bare, members_of, whole
from batchcredal.model.classes import Classes
from batchcredal.model.manifest import Feature, check_size


class EstimatorConverter:
    def __init__(self, estimator: Any, sample: pa.Table) -> None:
        self._is_list = isinstance(estimator, list | tuple)
        given = list(estimator) if self._is_list else [estimator]
        if not given:
            raise ModelError("The list of members is empty. Give at least one fitted classifier.")
        own_names = [input_names(one, sample) for one in given]
        self._array = sample.column_names[0] if is_one_array(sample) and not fitted_names(given[0]) else None
        self._names = list(dict.fromkeys(name for names in own_names for name in names))
        self._wholes = [self._fed_from_frame(one, names, sample) for one, names in zip(given, own_names, strict=True)]
        self._members = [bare(one) for one in self._wholes] if self._is_list else members_of(self._wholes[0])
        self._classes = _all_classes(self._wholes)
        check_size(len(self._members), len(self._classes))
        columns = list(dict.fromkeys(column for member in self._members for column in member.columns))
        if not any(column.steps for column in columns):
            columns.sort(key=lambda column: column.source)
        self._preprocessing = Preprocessing(columns, self._names)
        places = {column: place for place, column in enumerate(columns)}
        self._readings = [
            Reading(
                len(columns), [places[column] for column in member.columns], len(self._classes), self._positions(member)
            )
            for member in self._members
        ]
        self._frames = Frames(self._names, self._preprocessing, sample)
        self._features = self._find_features()

    def convert(self) -> Conversion:
        pairs = list(zip(self._members, self._readings, strict=True))
        are_trees = all(isinstance(member.estimator, DecisionTreeClassifier) for member in self._members)
        trees = [trees_of(member.estimator, reading.columns) for member, reading in pairs]
        if are_trees:
            placed = [
                replace(tree, value=self._placed(tree.value, member))
                for (tree,), member in zip(trees, self._members, strict=True)
            ]
            graphs = [forest_graph(placed, len(self._preprocessing.columns))]
        else:
            frame, done = self._frames.frame(self._plain_row()), dict[Feed, Any]()
            graphs = [
                classifier_graph(m.estimator, reading, sparse.issparse(m.feed(frame, done))) for m, reading in pairs
            ]
        return Conversion(
            source="list" if self._is_list else type(self._wholes[0].estimator).__name__,
            features=self._features,
            classes=self._classes,
            member_names=[f"a {type(member.estimator).__name__}" for member in self._members],
            preprocessing=self._preprocessing.graph(np.float32 if are_trees else np.float64)
            if self._preprocessing.is_needed
            else None,
            graphs=graphs,
            original=self._original,
            probes=lambda sample: self._probes(sample, [tree for own in trees for tree in own]),
        )

    def _fed_from_frame(self, estimator: Any, names: list[str], sample: pa.Table) -> Member:
        sources = {name: source for source, name in enumerate(self._names)}
        is_named = bool(fitted_names(estimator))
        feed = Feed(lambda frame: frame[names] if is_named else frame[names].to_numpy())
        columns = [Column(sources[name], dtype=sample_type(sample, name)) for name in names]
        return whole(estimator, columns if is_named else stacked(columns), feed)

    def _positions(self, member: Member) -> list[int]:
        return [int(self._classes.position(value) or 0) for value in member.classes]

    def _placed(self, probabilities: Floats, member: Member) -> Floats:
        if member.classes == self._classes.values:
            return probabilities
        placed = np.zeros((len(probabilities), len(self._classes)))
        placed[:, self._positions(member)] = probabilities
        return placed

    def _find_features(self) -> list[Feature]:
        """What a feature may hold is found by trying it on the source model."""
        sources, code_values = self._preprocessing.sources, self._preprocessing.code_values
        missing = {
            slot: len(code_values[source]) - 2 if source in code_values else np.nan
            for slot, source in enumerate(sources)
        }
        # So that a number means the same to the model whether it arrives as float32, as float64 or as text.
        is_float32 = [
            kind == np.float32 or source in self._preprocessing.float32_categories
            for source, kind in zip(sources, self._frames.types, strict=True)
        ]
        if self._array is not None:
            if code_values or len(sources) < len(self._names):
                raise ModelError("A model that encodes or drops features cannot take them from a list. Give columns.")
            return [
                Feature(
                    name=self._array,
                    type="array",
                    nullable=self._takes(missing),
                    size=len(sources),
                    float32=is_float32[0],
                )
            ]
        unknown = {slot: code + 1 for slot, code in missing.items() if not np.isnan(code)}
        nullable, takes_unknown = (
            set(changes)
            if self._takes(changes)
            else {slot for slot, value in changes.items() if self._takes({slot: value})}
            for changes in (missing, unknown)
        )
        return [
            Feature(
                name=self._names[source],
                type="category" if source in code_values else "number",
                nullable=slot in nullable,
                categories=code_values.get(source, [])[:-2],
                takes_unknown=slot in takes_unknown,
                float32=is_float32[slot],
            )
            for slot, source in enumerate(sources)
        ]

    def _plain_row(self) -> Floats:
        return np.zeros((1, len(self._preprocessing.sources)))

    def _takes(self, changes: dict[int, float]) -> bool:
        row = self._plain_row()
        row[0, list(changes)] = list(changes.values())
        frame = self._frames.frame(row)
        try:
            return all(np.isfinite(one.probabilities(frame, {})).all() for one in self._wholes)
        except (TypeError, ValueError):
            return False

    def _original(self, rows: Floats) -> Iterator[Floats]:
        frame, done = self._frames.frame(rows), dict[Feed, Any]()
        for member in self._wholes if self._is_list else [*self._members, *self._wholes]:
            try:
                probabilities = member.probabilities(frame, done)
            except (TypeError, ValueError) as error:
                raise ModelError(
                    f"The {type(member.estimator).__name__} fails on rows that it should take: {error}"
                ) from error
            yield self._placed(probabilities, member)

    def _probes(self, sample: Floats, trees: Sequence[Tree]) -> tuple[Floats, Floats]:
        features, rng, width = self._features, np.random.default_rng(0), sample.shape[1]
        stored, trying = (
            self._frames.conformed(probes.with_missing(features, probes.scattered(features, sample, count, rng), rng))
            for count in (probes.stored_count(width), probes.scattered_count(width))
        )
        if not trees:
            return stored, trying
        at_splits = probes.at_splits(trees, len(self._preprocessing.columns), rng)
        traced = self._preprocessing.traced_back(at_splits, probes.scattered(features, sample, len(at_splits), rng))
        traced = self._frames.conformed(traced)
        nullable = np.repeat([feature.nullable for feature in features], [feature.size for feature in features])
        return stored, np.concatenate(
            [trying, traced[(np.isfinite(traced) | (np.isnan(traced) & nullable)).all(axis=1)]]
        )


def _all_classes(wholes: Sequence[Member]) -> Classes:
    own = [Classes(one.classes) for one in wholes]
    if len({classes.type for classes in own}) > 1:
        kinds = " and ".join(dict.fromkeys(listed(classes.values, 3) for classes in own))
        raise ModelError(f"The members' classes are of different types: {kinds}. Train them all on the same labels.")
    return own[0] if len(own) == 1 else Classes(sorted({value for classes in own for value in classes.values}))
