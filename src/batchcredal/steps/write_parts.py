"""Scoring one chunk into staged parts."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from batchcredal.scorer.calibration_overlap import CalibrationSignatures
from batchcredal.scorer.inference import Inference, infer
from batchcredal.scorer.output_columns import prediction_columns, stored_columns, vertex_columns
from batchcredal.scorer.scoring import ChunkScorer, Decisions
from batchcredal.sources.table import Chunk
from batchcredal.steps.bind_source import BoundSource
from batchcredal.store.staging import PieceStage, Stage


@dataclass(frozen=True)
class PartWriter:
    """Threads may share one. A DuckDB file takes packed parts, and a directory the columns that users see."""

    scorer: ChunkScorer
    source: BoundSource
    stage: Stage | PieceStage
    partition_id: str
    vertices: str
    calibration_rows: CalibrationSignatures | None
    abandoned: threading.Event = field(default_factory=threading.Event)

    def score(self, chunk: Chunk) -> pa.Table:
        """Returns the chunk's rejects."""
        carried, first_row = self.source.carried_columns(chunk), chunk.first_row
        keys = carried.select(list(self.source.layout.key))
        is_signed = self.calibration_rows is not None
        inference = infer(self.scorer.model, chunk.features, self.source.table.name, signed=is_signed)
        rejects = inference.rejects
        if rejects.num_rows:
            self.stage.write("rejects", first_row, [self._row(keys.take(rejects["row"]), rejects.drop_columns("row"))])
            carried = carried.take(inference.accepted)
        if not carried.num_rows:
            return rejects
        if self.calibration_rows is not None and inference.signatures is not None:
            found = inference.accepted[self.calibration_rows.find(inference.signatures, carried)]
            self.stage.write("calibration_rows", first_row, [self._row(keys.take(found))])
        if self.stage.is_final:
            blocks = self._write_vertices(inference, keys, first_row)
        else:
            blocks = [stored_columns(block, self.scorer, self.vertices) for block in self._decide(inference)]
        self.stage.write("predictions", first_row, [self._row(carried, pa.concat_tables(blocks))])
        return rejects

    def _write_vertices(self, inference: Inference, keys: pa.Table, first_row: int) -> list[pa.Table]:
        """A block at a time, since they are many. Returns the predictions."""
        model, predictions = self.scorer.model, []

        def blocks() -> Iterator[pa.Table]:
            for block in self._decide(inference):
                model_ids = pa.repeat(model.model_id, len(block.rows))
                predictions.append(prediction_columns(block, model.classes.array).add_column(0, "model_id", model_ids))
                if self.vertices != "none":
                    vertices = vertex_columns(block, 0, self.scorer, self.vertices)
                    own_keys = keys.take(pc.subtract(vertices["row_number"], 1))
                    yield self._row(own_keys, vertices.drop_columns("row_number"))

        self.stage.write("vertices", first_row, blocks())
        return predictions

    def _decide(self, inference: Inference) -> Iterator[Decisions]:
        """A chunk can take a minute under some distances, and a stop must not wait for it."""
        for block in self.scorer.decide(inference):
            if self.abandoned.is_set():
                raise CancelledError
            yield block

    def _row(self, users: pa.Table, ours: pa.Table | None = None) -> pa.Table:
        if self.stage.is_final:
            users = users.append_column("partition_id", pa.repeat(self.partition_id, users.num_rows))
        if ours is None:
            return users
        return pa.table([*users.columns, *ours.columns], names=[*users.column_names, *ours.column_names])
