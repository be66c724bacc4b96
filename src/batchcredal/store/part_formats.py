"""What a run's staged Parquet parts hold. Each store supplies the format that suits it."""

from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from batchcredal.model.directory import Model
from batchcredal.scorer.arrow_lists import lists, probability_lists, true_cells
from batchcredal.scorer.decisions import Decisions
from batchcredal.scorer.inference import Inference
from batchcredal.scorer.output_columns import RESULT_COLUMNS, prediction_columns
from batchcredal.scorer.scoring import ChunkScorer
from batchcredal.scorer.votes import Votes, shared_votes


class PartFormat(Protocol):
    """The columns and the encoding of a store's staged parts.

    In these methods, `vertices` is the setting under `[output]` that says which rows have their vertices stored.
    """

    def votes(self, inference: Inference) -> Votes | None:
        """Returns a chunk's distinct votes if their results are to be staged once each, and otherwise None."""

    def with_partition(self, carried: pa.Table, partition_id: str) -> pa.Table:
        """Returns a part's leading columns: the key and kept columns, and the partition if the format stages it."""

    def results(self, scorer: ChunkScorer, block: Decisions, vertices: str) -> pa.Table:
        """Returns the remaining columns of a part of `predictions`, with one row for each row of the block."""

    def vertex_rows(self, scorer: ChunkScorer, block: Decisions, vertices: str) -> pa.Table | None:
        """Returns the block's rows of `vertices`, or None if there are none to stage as a table of their own."""

    def distributions(self, model: Model) -> pa.Table | None:
        """Returns the table of leaf distributions that the parts refer to by id, or None if they refer to none."""

    def writer(self, file: Path, schema: pa.Schema) -> pq.ParquetWriter: ...


class PublicParts:
    """The part format of a directory store, in which the parts become the store's own files.

    They have the public columns, so that other warehouses can load them.
    """

    def votes(self, inference: Inference) -> None:
        return None

    def with_partition(self, carried: pa.Table, partition_id: str) -> pa.Table:
        return carried.append_column("partition_id", pa.repeat(partition_id, carried.num_rows))

    def results(self, scorer: ChunkScorer, block: Decisions, vertices: str) -> pa.Table:
        model_ids = pa.repeat(scorer.model.model_id, len(block.rows))
        return prediction_columns(block, scorer.model.classes.array).add_column(0, "model_id", model_ids)

    def vertex_rows(self, scorer: ChunkScorer, block: Decisions, vertices: str) -> pa.Table | None:
        return None if vertices == "none" else scorer.vertices(block, 0, vertices)

    def distributions(self, model: Model) -> None:
        return None

    def writer(self, file: Path, schema: pa.Schema) -> pq.ParquetWriter:
        # The store may hold a hard link to an earlier part of this name, which overwriting would damage.
        file.unlink(missing_ok=True)
        flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
        return pq.ParquetWriter(file, schema, compression="snappy", use_dictionary=False, write_statistics=flat)


class PackedParts:
    """The part format of a DuckDB store, which imports the parts into the tables `_scored` and `_votes`.

    Bounds and vertices are packed into integers here, and sql/views/database.sql unpacks them.
    """

    def votes(self, inference: Inference) -> Votes | None:
        return shared_votes(inference)

    def with_partition(self, carried: pa.Table, partition_id: str) -> pa.Table:
        return carried  # the import adds the partition, which is quicker than staging it

    def results(self, scorer: ChunkScorer, block: Decisions, vertices: str) -> pa.Table:
        """Returns the block's packed result columns. Any column that it leaves out is stored as NULL."""
        credal = block.credal
        plain = (column for column in RESULT_COLUMNS if column.unpacked_by is None)
        columns = {column.name: column.build(block, scorer.model.classes.array) for column in plain}
        # Most classes have the bounds 0 and their reference probability, so only the exceptions are stored.
        offsets, cells, positions = true_cells((credal.lower > 0) | (credal.upper != credal.reference))
        # Each exception is one integer: the class's position, from 1, above bit 48, then 24 bits each for the lower and
        # the upper bound. The bounds are in units of 1e-7, so they fit.
        bounds = (positions + 1) << 48 | credal.lower.take(cells).astype(np.int64) << 24 | credal.upper.take(cells)
        columns["_bounds"] = lists(offsets, bounds)
        # With the squared Euclidean distance, the reference point equals `probabilities` and need not be stored.
        if scorer.credal.distance != "sqeuclidean":
            columns["_reference"] = probability_lists(credal.reference)
        if vertices != "none":
            kept = scorer.kept_members(block, vertices)
            if scorer.model.ensemble.distributions is None:
                columns["_vertices"] = lists(kept.offsets, kept.counts.astype(np.int64))
                columns["_vertex_values"] = lists(
                    kept.offsets, probability_lists(kept.distributions.ticks.take(kept.ids, axis=0))
                )
            else:
                # The low 16 bits count the members that give a distribution, and the bits above hold its id.
                columns["_vertices"] = lists(kept.offsets, kept.ids.astype(np.int64) << 16 | kept.counts)
        return pa.table({name: values for name, values in columns.items() if values is not None})

    def vertex_rows(self, scorer: ChunkScorer, block: Decisions, vertices: str) -> None:
        return None

    def distributions(self, model: Model) -> pa.Table | None:
        if (leaves := model.ensemble.distributions) is None:
            return None
        ids = np.arange(len(leaves.ticks), dtype=np.int32)
        return pa.table({"distribution_id": ids, "probabilities": probability_lists(leaves.ticks)})

    def writer(self, file: Path, schema: pa.Schema) -> pq.ParquetWriter:
        """These parts are read back within minutes, so encoding them tightly would cost more than it saves."""
        return pq.ParquetWriter(file, schema, compression="none", use_dictionary=False, write_statistics=False)
