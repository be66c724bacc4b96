"""Scoring one chunk into staged parts."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchcredal.columns import whole
from batchcredal.decide.grid import Indices
from batchcredal.scorer.arrow_lists import lists
from batchcredal.scorer.calibration_overlap import feature_signatures
from batchcredal.scorer.decisions import Decisions
from batchcredal.scorer.feature_counts import NO_COUNTS, Counts
from batchcredal.scorer.inference import Inference, infer_for_sets
from batchcredal.scorer.scoring import ChunkScorer
from batchcredal.scorer.votes import Votes
from batchcredal.sources.table import Chunk
from batchcredal.steps.bind_source import BoundSource
from batchcredal.steps.calibration_rows import CalibrationProfile
from batchcredal.store.schema.layout import VOTE, VOTER_COUNT
from batchcredal.store.staging import PieceStage, Stage


@dataclass(frozen=True)
class PartWriter:
    """Scores chunks of one source into one stage. Threads may share it."""

    scorer: ChunkScorer
    source: BoundSource
    stage: Stage | PieceStage
    partition_id: str
    vertices: str
    calibration_rows: CalibrationProfile | None
    abandoned: threading.Event = field(default_factory=threading.Event)  # set once no more results are wanted

    def score(self, chunk: Chunk) -> tuple[pa.Table, Counts]:
        """Writes a chunk's part of each table, and returns its rejects and the counts of its features."""
        carried = self.source.carried_columns(chunk)
        keys = carried.select(list(self.source.layout.key))
        inference, found, counts = self._infer(chunk, carried)
        if (rejects := inference.rejects).num_rows:
            faults = self._rows(keys.take(rejects["row"]), rejects.drop_columns("row"))
            self.stage.write("rejects", chunk.first_row, [faults])
            carried = carried.take(inference.accepted)
        if carried.num_rows:
            self.stage.write("calibration_rows", chunk.first_row, [self._rows(keys.take(found))])
            if votes := self.stage.part_format.votes(inference):
                self._write_votes(votes, carried, keys, chunk.first_row)
            else:
                results = self._write_vertices(self.scorer.decide(inference), keys, chunk.first_row)
                self.stage.write("predictions", chunk.first_row, [self._rows(carried, results)])
        return rejects, counts

    def _write_votes(self, votes: Votes, carried: pa.Table, keys: pa.Table, first_row: int) -> None:
        """Writes each vote with lists of its rows' columns, as the store holds it, and each row with its vote's id.

        The latter is what a run's checks read. The ids start at `first_row`, so no two chunks share one.
        """
        results = self._write_vertices(self.scorer.decide_each(votes.inference), keys, first_row)
        by_vote = {name: lists(votes.offsets, whole(carried[name].take(votes.rows))) for name in carried.column_names}
        ids = {VOTE: first_row + np.arange(results.num_rows), VOTER_COUNT: np.diff(votes.offsets)}
        self.stage.write("votes", first_row, [self._rows(pa.table(by_vote | ids), results)])
        self.stage.write("voters", first_row, [self._rows(carried, pa.table({VOTE: first_row + votes.of_row}))])

    def _infer(self, chunk: Chunk, carried: pa.Table) -> tuple[Inference, Indices, Counts]:
        """Runs the model. It also returns the positions of the chunk's calibration rows, and its features' counts."""
        where = self.source.table.name
        bound = self.scorer.model.binder.bind(chunk.features, where)
        inference = infer_for_sets(self.scorer.model, self.scorer.conformal, bound, carried, where)
        if (profile := self.calibration_rows) is None:
            return inference, inference.accepted[:0], NO_COUNTS
        accepted = carried.take(bound.accepted) if bound.rejects.num_rows else carried
        found = bound.accepted[profile.signatures.find(feature_signatures(bound.matrix), accepted)]
        counts = profile.bins.count(profile.bins.sampler.sample(bound, chunk.first_row))
        return inference, np.setdiff1d(found, inference.rejects["row"]), counts

    def _write_vertices(self, blocks: Iterator[Decisions], keys: pa.Table, first_row: int) -> pa.Table:
        """Writes the vertices a block at a time, since they are many, and returns the results of all the blocks."""
        part_format = self.stage.part_format
        results = []

        def vertex_blocks() -> Iterator[pa.Table]:
            for block in blocks:
                if self.abandoned.is_set():  # a chunk can take a minute under some distances, and a stop must not wait
                    raise CancelledError
                results.append(part_format.results(self.scorer, block, self.vertices))
                if (vertices := part_format.vertex_rows(self.scorer, block, self.vertices)) is not None:
                    own_keys = keys.take(pc.subtract(vertices["row_number"], 1))
                    yield self._rows(own_keys, vertices.drop_columns("row_number"))

        self.stage.write("vertices", first_row, vertex_blocks())
        return pa.concat_tables(results)

    def _rows(self, users: pa.Table, ours: pa.Table | None = None) -> pa.Table:
        """Join the partition id, the user's columns (`users`) and batchcredal's own (`ours`) into one table."""
        users = self.stage.part_format.with_partition(users, self.partition_id)
        if ours is None:
            return users
        return pa.table([*users.columns, *ours.columns], names=[*users.column_names, *ours.column_names])
