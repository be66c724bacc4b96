"""From a chunk of features to the members' answers. Scoring and calibration both go through here."""

from collections.abc import Iterator

import pyarrow as pa

from batchcredal.decide.members import Members
from batchcredal.model.directory import Model
from batchcredal.model.features import feature_matrix

# Long chunks make the trees faster, and short blocks the decisions.
_CHUNK_ROWS = 2**17
_CHUNK_BYTES = 2**27
_BLOCK_VALUES = 2**20


def default_chunk_rows(model: Model) -> int:
    """As many rows as fit a fixed budget of memory."""
    manifest = model.manifest
    row_bytes = 10 * manifest.members + 20 * len(manifest.features) + 8 * len(manifest.classes)
    return max(1, min(_CHUNK_ROWS, _CHUNK_BYTES // row_bytes))


def member_blocks(
    model: Model, chunk: pa.RecordBatch | pa.Table, where: str, first_row: int
) -> Iterator[tuple[slice, Members]]:
    answers = model.graph.answers(feature_matrix(model.manifest.features, chunk, where, first_row))
    step = max(1, _BLOCK_VALUES // max(model.manifest.members, 2 * len(model.classes)))
    for start in range(0, len(answers), step):
        rows = slice(start, start + step)
        yield rows, Members.from_ids(model.graph.distributions, answers[rows])
