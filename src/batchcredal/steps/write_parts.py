"""Scoring one chunk into staged parts."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from batchcredal.scorer.calibration_overlap import CalibrationSignatures
from batchcredal.scorer.decisions import Decisions
from batchcredal.scorer.scoring import ChunkScorer
from batchcredal.sources.table import Chunk
from batchcredal.steps.bind_source import BoundSource
from batchcredal.store.staging import PieceStage, Stage


@dataclass(frozen=True)
class PartWriter:
    """Scores chunks of one source into one stage. Threads may share it."""

    scorer: ChunkScorer
    source: BoundSource
    stage: Stage | PieceStage
    partition_id: str
    vertices: str
    calibration_rows: CalibrationSignatures | None
    abandoned: threading.Event = field(default_factory=threading.Event)  # set once no more results are wanted

    def score(self, chunk: Chunk) -> pa.Table:
        """Writes a chunk's part of each table, and returns its rejects."""
        carried = self.source.carried_columns(chunk)
        keys = carried.select(list(self.source.layout.key))
        scored = self.scorer.score(chunk.features, self.source.table.name, signed=self.calibration_rows is not None)
        inference = scored.inference
        if (rejects := inference.rejects).num_rows:
            faults = self._rows(keys.take(rejects["row"]), rejects.drop_columns("row"))
            self.stage.write("rejects", chunk.first_row, [faults])
            carried = carried.take(inference.accepted)
        if not carried.num_rows:
            return rejects
        if self.calibration_rows is not None and inference.signatures is not None:
            found = inference.accepted[self.calibration_rows.find(inference.signatures, carried)]
            self.stage.write("calibration_rows", chunk.first_row, [self._rows(keys.take(found))])
        results = self._write_vertices(scored.blocks, keys, chunk.first_row)
        self.stage.write("predictions", chunk.first_row, [self._rows(carried, results)])
        return rejects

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
