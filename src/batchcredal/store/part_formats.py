"""What a run's staged Parquet parts hold. Each store supplies the format that suits it."""

from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from batchcredal.model.directory import Model
from batchcredal.scorer.arrow_lists import lists, probability_lists, true_cells
from batchcredal.scorer.decisions import Decisions
from batchcredal.scorer.output_columns import RESULT_COLUMNS, prediction_columns
from batchcredal.scorer.scoring import ChunkScorer


class PartFormat(Protocol):
    """In these methods, `vertices` is the setting of `[output]` that says whose vertices are stored."""

    def with_partition(self, carried: pa.Table, partition_id: str) -> pa.Table:
        """The columns with which a part's rows begin, given their key and kept columns."""

    def results(self, scorer: ChunkScorer, block: Decisions, vertices: str) -> pa.Table:
        """The rest of a part of `predictions`, with a row for each of the block's."""

    def vertex_rows(self, scorer: ChunkScorer, block: Decisions, vertices: str) -> pa.Table | None:
        """The block's part of `vertices`, or None where that is no table of its own."""

    def distributions(self, model: Model) -> pa.Table | None:
        """The table of leaves to which the parts refer by id, if they do."""

    def writer(self, file: Path, schema: pa.Schema) -> pq.ParquetWriter: ...


class PublicParts:
    """For a directory, which keeps the parts themselves. They have the public columns, for other warehouses."""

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
        file.unlink(missing_ok=True)  # the store may hold a link to a part of this name
        flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
        return pq.ParquetWriter(file, schema, compression="snappy", use_dictionary=False, write_statistics=flat)


class PackedParts:
    """For a DuckDB file, which imports the parts into `_scored`. sql/views/database.sql unpacks what is packed here."""

    def with_partition(self, carried: pa.Table, partition_id: str) -> pa.Table:
        return carried  # the import adds the partition, which is quicker than staging it

    def results(self, scorer: ChunkScorer, block: Decisions, vertices: str) -> pa.Table:
        """A column that is left out is stored as NULL."""
        credal = block.credal
        plain = (column for column in RESULT_COLUMNS if column.unpacked_by is None)
        columns = {column.name: column.build(block, scorer.model.classes.array) for column in plain}
        # Most classes have the bounds 0 and their reference probability, so only the exceptions are stored.
        offsets, cells, positions = true_cells((credal.lower > 0) | (credal.upper != credal.reference))
        bounds = (positions + 1) << 48 | credal.lower.take(cells).astype(np.int64) << 24 | credal.upper.take(cells)
        columns["_bounds"] = lists(offsets, bounds)
        if scorer.credal.distance != "sqeuclidean":  # under which the reference point is `probabilities`
            columns["_reference"] = probability_lists(credal.reference)
        if vertices != "none":
            kept = scorer.kept_members(block, vertices)
            if scorer.model.ensemble.distributions is None:
                columns["_vertices"] = lists(kept.offsets, kept.counts.astype(np.int64))
                columns["_vertex_values"] = lists(kept.offsets, probability_lists(kept.distributions.ticks[kept.ids]))
            else:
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
