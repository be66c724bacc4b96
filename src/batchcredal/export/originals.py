"""Call the original estimators, with rows in one kind of container, to learn what they accept and predict."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from batchcredal.decide.grid import Floats, Indices, Mask
from batchcredal.export.frames import Frames
from batchcredal.export.graphs.preprocessing import Preprocessing
from batchcredal.export.readers.columns import Column, Encoding, Output
from batchcredal.export.readers.containers import Container, is_one_array
from batchcredal.export.readers.feeds import Feed, as_dense, as_matrix, is_sparse_frame
from batchcredal.export.readers.input_names import fitted_names, takes_one_text
from batchcredal.export.readers.unpacking import Forest, Member, unpacked, whole
from batchcredal.export.refusals import cannot_export
from batchcredal.model.features import Binder, BoundRows
from batchcredal.model.manifest import Feature
from batchcredal.model.word_counts import word_counts

# What the libraries raise for rows that they do not take.
# A vectoriser raises AttributeError for a text that is None, and XGBoost KeyError for a type that it does not know.
REFUSALS = (TypeError, ValueError, NotImplementedError, AttributeError, KeyError)
# This many of the sample's rows are tried, to see whether the estimators accept a container.
_TRIAL_ROWS = 500


@dataclass(frozen=True)
class Source:
    """An estimator that was given to the export."""

    estimator: Any
    names: list[str]  # the names of its input columns
    is_sparse: bool | None = None  # whether it takes its rows as a sparse matrix; None leaves them as they are
    # The columns that a booster takes only as a pandas category, with how it numbers their values.
    categories: Mapping[str, Encoding] = field(default_factory=dict)
    needs_pandas: bool = False

    def as_member(self, all_names: Sequence[str], container: Container, example: Any = None) -> Member:
        """Return the whole estimator as a `Member` whose feed selects its columns from rows in the container."""
        is_named = bool(fitted_names(self.estimator))
        is_one_text = takes_one_text(self.estimator)

        def own_input(rows: Any) -> Any:
            if isinstance(rows, pd.DataFrame):
                rows = rows.assign(**{name: _as_category(rows[name], known) for name, known in self.categories.items()})
            elif self.needs_pandas:
                raise TypeError("it was fitted on a pandas frame with categories")
            rows = container.select(rows, self.names, is_named or bool(self.categories))
            if is_one_text:
                return np.ravel(rows)
            if self.is_sparse is None or self.is_sparse == sparse.issparse(rows):
                return rows
            matrix = as_dense(rows)
            return (
                sparse.csr_matrix(matrix.astype(float) if matrix.dtype == object else matrix)
                if self.is_sparse
                else matrix
            )

        sources = {name: source for source, name in enumerate(all_names)}
        columns = [Column(sources[name], sampled=cache(partial(container.sampled, name))) for name in self.names]
        return whole(self.estimator, columns, Feed(own_input, None, example))


def _as_category(values: pd.Series[Any], encoding: Encoding) -> pd.Categorical:
    """Give values the fitted categories, followed by any others that they hold.

    For a booster that takes no others, those become missing. They are ones that only another member knows.
    """
    known: Any = encoding.native
    objects = values.astype(object)
    others = objects[objects.notna() & ~objects.isin(known)].unique().tolist()
    categories = known.append(pd.Index(others)) if others and not encoding.refuses_unknown else known
    return pd.Categorical.from_codes(categories.astype(object).get_indexer(pd.Index(objects)), categories)


class Originals:
    """The original estimators, as they behave when their rows come in the given kind of container.

    Several methods use the plain row of `Frames`. A row has one slot for each feature, so a text is given by a code.
    """

    def __init__(
        self, sources: Sequence[Source], names: Sequence[str], structure: Preprocessing, container: Container
    ) -> None:
        self.container = container
        self.frames = Frames(names, structure, container)
        self._names = names
        self._structure = structure
        self._wholes = [source.as_member(names, container) for source in sources]
        self._is_one_array = is_one_array(container.table) and not fitted_names(sources[0].estimator)

    @cached_property
    def features(self) -> list[Feature]:
        """The features, with a text as a category. Whether each takes NULL or an unknown category is found by trial."""
        sources = self._structure.sources
        code_values = self._structure.code_values
        missing = {slot: self._null_of(source) for slot, source in enumerate(sources)}
        # A job rounds these features to float32, so that a number means the same to the model whether it arrives as
        # float32, as float64 or as text.
        is_float32 = [
            kind == np.float32 or source in self._structure.float32_categories
            for source, kind in zip(sources, self.frames.types, strict=True)
        ]
        if self._is_one_array:
            if code_values or len(sources) < len(self._names):
                raise cannot_export("a model that encodes or drops features with a list as its sample", "give columns")
            name = self.container.table.column_names[0]
            return [
                Feature(name=name, type="array", nullable=self.takes(missing), size=len(sources), float32=is_float32[0])
            ]
        closed = self._structure.refusing_unknown
        unknown = {slot: code + 1 for slot, code in missing.items() if not (np.isnan(code) or sources[slot] in closed)}
        nullable, takes_unknown = (
            set(changes)
            if self.takes(changes)
            else {slot for slot, value in changes.items() if self.takes({slot: value})}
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
                is_hashed=source in self._structure.hashed,
            )
            for slot, source in enumerate(sources)
        ]

    @cached_property
    def manifest_features(self) -> list[Feature]:
        features = list(self.features)
        for source, vocabularies in self._structure.vocabularies.items():
            slot = self._structure.sources.index(source)
            size = sum(len(vocabulary.terms) for vocabulary in vocabularies)
            features[slot] = Feature(
                name=self._names[source],
                type="text",
                nullable=features[slot].nullable,
                size=size,
                vocabularies=vocabularies,
            )
        return features

    def as_input(self, rows: Floats) -> Floats:
        """Return rows as the graphs take them, with the counts of its terms in place of each text's code."""
        if not self._structure.vocabularies:
            return rows
        parts = list(rows.T[:, None])
        for source, vocabularies in self._structure.vocabularies.items():
            slot = self._structure.sources.index(source)
            values = self._structure.code_values[source]
            texts = pa.array([values[int(code)] for code in rows[:, slot]], pa.string(), from_pandas=True)
            parts[slot] = word_counts(vocabularies, texts)
        return np.concatenate(parts).T

    @cached_property
    def sample(self) -> BoundRows:
        """The sample as a job would read it. Its accepted rows are numbered from 0 in the other methods."""
        return Binder(self.features, np.float64).bind(self.container.table, "the sample")

    @cached_property
    def null_categories(self) -> Mask:
        """A mask, [accepted rows, slots], of the categorical values that a job reads as NULL."""
        return np.asarray(self.sample.matrix == [self._null_of(source) for source in self._structure.sources])

    @cached_property
    def comparable(self) -> Indices:
        """The indices of the accepted rows on which the export and the original can be compared.

        Rows with blank text are left out, because a job takes it for NULL and the estimator does not.
        """
        is_blank = np.zeros(len(self.sample.accepted), dtype=bool)
        for slot in np.flatnonzero(self.null_categories.any(axis=0)):
            is_blank |= self.null_categories[:, slot] & ~self._is_null(self._names[self._structure.sources[slot]])
        return np.flatnonzero(~is_blank)

    @cached_property
    def witnesses(self) -> Indices:
        """The indices of some accepted rows that between them have a NULL in each column that has any.

        In polars and Arrow, one NULL turns a whole column of integers into floats. These rows go along with every
        batch, so that each batch is computed as the whole sample would be.
        """
        if not self.container.is_as_given or self._is_one_array:
            return self.comparable[:0]
        with_nulls = (name for name in self._names if self.container.column(name).null_count)
        firsts = [row for name in with_nulls for row in self.comparable[self._is_null(name)[self.comparable]][:1]]
        return np.unique(np.array(firsts, dtype=np.intp))

    def made_up(self, rows: Floats) -> Any:
        """Put rows of features in the container, followed by a plain row and the witnesses."""
        return self.frames.frame(np.concatenate([rows, self._rows_with({}), self.sample.matrix[self.witnesses]]))

    def given(self, rows: Indices) -> Any:
        """Return some of the accepted rows as the user gave them, followed by the witnesses."""
        if not self.container.is_as_given:
            return self.made_up(np.asarray(self.sample.matrix[rows], dtype=np.float64))
        return self.container.given(self.sample.accepted[np.concatenate([rows, self.witnesses])], self._names)

    def example(self) -> Any:
        """Return a plain row and the witnesses in the container, for following through the estimators' steps."""
        return self.made_up(self._rows_with({})[:0])

    def takes(self, changes: dict[int, float]) -> bool:
        """Whether every estimator answers for a plain row that has these values in these slots."""
        frame = self.frames.frame(self._rows_with(changes), as_if_with_nulls=True)
        try:
            if is_sparse_frame(frame):
                # A forest forgets to refuse NaN in such a frame, though its trees cannot take it in a sparse matrix.
                for one in map(unpacked, self._wholes):
                    if isinstance(one.estimator, Forest):
                        one.estimator.predict_proba(as_matrix(one.feed(frame, {})))
            return all(np.isfinite(one.probabilities(frame, {})).all() for one in self._wholes)
        except REFUSALS:
            return False

    def takes_sample(self) -> bool:
        if not (self.takes({}) and len(self.sample.accepted)):
            return False
        try:
            list(self.answers(self.comparable[:_TRIAL_ROWS]))
        except REFUSALS:
            return False
        return True

    def answers(self, rows: Indices) -> Iterator[Floats]:
        """Each estimator's probabilities for some of the accepted rows."""
        given = self.given(rows)
        return (one.probabilities(given, {})[: len(rows)] for one in self._wholes)

    def for_null(self, source: int, outputs: Sequence[Output]) -> Floats:
        """Return some outputs of an encoder or imputer for a NULL in one source, or NaN if the library raises."""
        rows_with_null = self._rows_with({self._structure.sources.index(source): self._null_of(source)})
        frame = self.frames.frame(rows_with_null, as_if_with_nulls=True)
        done: dict[Feed, Any] = {}
        try:
            rows = {feed: as_dense(feed(frame, done))[0] for feed in {output.feed for output in outputs}}
        except REFUSALS:
            return np.full(len(outputs), np.nan)
        return np.array([rows[output.feed][output.index] for output in outputs], dtype=np.float64)

    def _null_of(self, source: int) -> float:
        """Return what a NULL is in a row of features: the last code but one for a category, or NaN for a number."""
        code_values = self._structure.code_values
        return len(code_values[source]) - 2 if source in code_values else np.nan

    def _rows_with(self, changes: dict[int, float]) -> Floats:
        """Return a plain row with the changes, which map slots to values.

        If there are changes, an unchanged row follows, since libraries mistake the type of a column that is all NULL.
        """
        rows = np.tile(self.frames.plain_row, (2 if changes else 1, 1))
        rows[0, list(changes)] = list(changes.values())
        return rows

    def _is_null(self, name: str) -> Mask:
        return np.asarray(pc.is_null(self.container.column(name), nan_is_null=True))[self.sample.accepted]
