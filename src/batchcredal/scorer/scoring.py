"""Scoring a chunk of rows. Every executor and every interface calls this one implementation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from batchcredal.columns import column_names
from batchcredal.decide.automation import are_candidates, at_prediction
from batchcredal.decide.grid import to_ticks
from batchcredal.decide.members import Members
from batchcredal.decide.ranking import kept_count
from batchcredal.errors import DataError, UsageError
from batchcredal.job.settings import Conformal, Credal
from batchcredal.model.directory import Model
from batchcredal.scorer.calibration import Calibration
from batchcredal.scorer.decisions import Decisions
from batchcredal.scorer.from_settings import conformal_method, credal_method
from batchcredal.scorer.inference import Inference, default_chunk_rows, infer_for_sets
from batchcredal.scorer.output_columns import prediction_columns, prediction_schema, vertex_columns
from batchcredal.scorer.rejects import describe_first
from batchcredal.scorer.votes import shared_votes

type Rows = pa.RecordBatch | pa.Table


@dataclass(frozen=True)
class ScoredChunk:
    """A chunk that the model has run on.

    `blocks` is lazy: each block of rows is decided as it is read, and the iterator can be read only once.
    """

    inference: Inference
    blocks: Iterator[Decisions]

    def row_for_row(self) -> pa.Table:
        """Return the result columns, with a row for each of the chunk's rows.

        A rejected row's results are NULL, except that `automate` is false, so that `NOT automate` never loses a row.
        """
        classes = self.inference.model.classes.array
        blocks = (prediction_columns(block, classes) for block in self.blocks)
        results = pa.concat_tables([prediction_schema(classes).empty_table(), *blocks])
        if not self.inference.rejects.num_rows:
            return results
        is_rejected = np.ones(results.num_rows + self.inference.rejects.num_rows, dtype=bool)
        is_rejected[self.inference.accepted] = False
        results = results.take(pa.array(np.cumsum(~is_rejected) - 1, mask=is_rejected))
        position = results.column_names.index("automate")
        return results.set_column(position, "automate", results["automate"].fill_null(False))


class ChunkScorer:
    """A model with a job's settings and calibration. It holds no state between chunks, so threads can share one."""

    def __init__(self, model: Model, credal: Credal, conformal: Conformal, calibration: Calibration | None) -> None:
        self.model = model
        self.credal = credal
        self.conformal = conformal
        self.calibration = calibration
        if calibration is not None:
            self.discard = calibration.discard
            self._conformal_method = conformal_method(conformal, model.classes)
        elif credal.discard != "auto":
            self.discard = credal.discard
        else:
            raise UsageError('discard = "auto" needs calibration rows. Give them, or give a number for discard.')
        self.method = credal_method(credal, model.classes)
        self._keep = kept_count(model.member_count, self.discard)

    @property
    def input_columns(self) -> list[str]:
        """The columns that it reads: the model's features, and then any others that form groups."""
        return list(column_names([*(feature.name for feature in self.model.features), *self.conformal.groups]).values())

    def score(self, chunk: Rows, where: str, carried: Rows | None = None) -> ScoredChunk:
        """Run the model on a chunk. Its groups are in `carried`, if that is given. `where` names it in messages."""
        bound = self.model.binder.bind(chunk, where)
        inference = infer_for_sets(self.model, self.conformal, bound, chunk if carried is None else carried, where)
        return ScoredChunk(inference, self.decide(inference))

    def decide(self, inference: Inference) -> Iterator[Decisions]:
        """Yield the decisions for the accepted rows, in blocks and in order."""
        if (votes := shared_votes(inference)) is None:
            yield from self.decide_each(inference)
            return
        distinct = Decisions.joined(list(self.decide_each(votes.inference)))
        for start in range(0, len(votes.of_row), inference.block_rows):
            block = slice(start, start + inference.block_rows)
            yield distinct.repeated(votes.of_row[block], inference.accepted[block])

    def decide_each(self, inference: Inference) -> Iterator[Decisions]:
        """Do as `decide` does, without looking for rows that have the same vote."""
        for rows, members, groups, noise in inference.blocks():
            probabilities = to_ticks(members.mean)
            credal = self.method.decide(self.method.rank(members), self._keep)
            if self.calibration is None:
                none = np.zeros(len(rows), dtype=bool)
                yield Decisions(rows, probabilities, credal, None, None, none, none)
                continue
            scores = self._conformal_method.score.of(probabilities, noise)
            sets, was_empty = self._conformal_method.sets(scores, *self.calibration.ticks_of(groups))
            is_candidate = are_candidates(sets, was_empty, credal.prediction)
            thresholds = self.calibration.automation_ticks.take(credal.prediction)
            automate = is_candidate & (at_prediction(probabilities, credal.prediction) >= thresholds)
            stored = None if noise is None else scores
            yield Decisions(rows, probabilities, credal, sets, was_empty, is_candidate, automate, groups, stored)

    def kept_members(self, block: Decisions, vertices: str) -> Members:
        """Return the distinct kept members of the rows whose vertices are to be written.

        `vertices` is the setting of `[output]`. Unless it is "all", only rows with several classes in their credal set
        are included.
        """
        kept = block.credal.kept
        if vertices != "all":
            kept = kept.where((block.credal.sets.sum(axis=1) > 1)[kept.rows])
        # Trees need no merging here, because their equal leaves were merged when the model was exported.
        return kept.merged_on_grid() if self.model.ensemble.distributions is None else kept

    def vertices(self, block: Decisions, first_row: int, vertices: str = "all") -> pa.Table:
        """Build a block's rows of the `vertices` table. `first_row` counts the rows before the block's chunk."""
        kept = self.kept_members(block, vertices)
        return vertex_columns(block, kept, first_row, include_reference=self.credal.include_reference)

    def score_in_query(self, rows: pa.Table, where: str, *, allows_rejects: bool) -> pa.Table:
        """Score a batch of rows that a query in DuckDB or Spark passes in, and return a row of results for each.

        The whole table is never seen here, so rejected rows cannot be limited to a share of it. With `allows_rejects`
        they all get NULL results, and without it the first raises a DataError.
        """
        parts = [prediction_schema(self.model.classes.array).empty_table()]
        for chunk in rows.to_batches(default_chunk_rows(self.model)):
            scored = self.score(chunk, where)
            if (rejects := scored.inference.rejects).num_rows and not allows_rejects:
                raise DataError(
                    f"The model cannot score a row. {describe_first(rejects, None)} Leave such rows out, "
                    "or raise max_rejected under [checks] to get NULLs for them."
                )
            parts.append(scored.row_for_row())
        return pa.concat_tables(parts)
