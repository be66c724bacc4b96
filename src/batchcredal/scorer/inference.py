"""From a chunk of features to the members' answers. Scoring and calibration both go through here."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from batchcredal.decide.grid import Floats, Indices, normalised
from batchcredal.decide.members import Ids, Members
from batchcredal.job.settings import Conformal
from batchcredal.model.directory import Model
from batchcredal.model.features import BoundRows, rejected
from batchcredal.scorer.calibration_overlap import Signatures, feature_signatures
from batchcredal.scorer.from_settings import conformal_score
from batchcredal.scorer.groups import group_names

# The model runs on a whole chunk, since trees are faster on many rows at once. Its answers are then decided in
# smaller blocks, which is faster for that step. A chunk is limited in rows and bytes, and a block in array entries.
_CHUNK_ROWS = 2**17
_CHUNK_BYTES = 2**27
_BLOCK_VALUES = 2**20


class Block(NamedTuple):
    rows: Indices  # their positions in the chunk
    members: Members
    groups: pa.DictionaryArray | None
    noise: Floats | None


@dataclass(frozen=True)
class Inference:
    """The result of running the model on one chunk.

    Each row is either accepted or rejected. `accepted` and `rejects` give rows by their position in the chunk, from 0.
    """

    model: Model
    accepted: Indices
    answers: Ids | Floats  # for each accepted row and member: probabilities, or an id in `ensemble.distributions`
    rejects: pa.Table
    # What the conformal sets need beside the answers, if the job's settings ask for it. It is for each accepted row.
    groups: pa.DictionaryArray | None = None
    noise: Floats | None = None

    @property
    def row_count(self) -> int:
        return len(self.accepted) + int(self.rejects.num_rows)

    @property
    def block_rows(self) -> int:
        return max(1, _BLOCK_VALUES // max(_answer_size(self.model), 2 * len(self.model.classes)))

    def blocks(self) -> Iterator[Block]:
        """Yield the accepted rows a block at a time."""
        table = self.model.ensemble.distributions
        step = self.block_rows
        for start in range(0, len(self.answers), step):
            answers = self.answers[start : start + step]
            if table is None:
                members = Members.from_probabilities(cast(Floats, answers))
            else:
                members = Members.from_ids(table, cast(Ids, answers))
            groups, noise = (None if own is None else own[start : start + step] for own in (self.groups, self.noise))
            yield Block(self.accepted[start : start + step], members, groups, noise)


def infer(model: Model, chunk: pa.RecordBatch | pa.Table, where: str) -> Inference:
    """Run the model on a chunk. `where` names the table in messages."""
    return _answer(model, model.binder.bind(chunk, where))


def infer_for_sets(
    model: Model, conformal: Conformal, bound: BoundRows, columns: pa.RecordBatch | pa.Table, where: str
) -> Inference:
    """Run the model on a bound chunk, and add what its conformal sets need. `columns` has the chunk's groups."""
    inference = _answer(model, bound)
    groups = noise = None
    if conformal.groups:
        groups = group_names(conformal.groups, columns, where).take(inference.accepted)
    if conformal_score(conformal).is_randomised:
        noise = _uniform(feature_signatures(bound.matrix))[np.searchsorted(bound.accepted, inference.accepted)]
    return replace(inference, groups=groups, noise=noise)


def _uniform(signatures: Signatures) -> Floats:
    """Turn the rows' hashes into numbers from 0 to 1. The steps are SplitMix64's, which scatter similar hashes."""
    mixed = (signatures ^ signatures >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> 27) * np.uint64(0x94D049BB133111EB)
    return np.asarray(((mixed ^ mixed >> 31) >> 11) / 2**53)


def _answer(model: Model, bound: BoundRows) -> Inference:
    if not len(bound.accepted):
        return Inference(model, bound.accepted, np.empty(0), bound.rejects)
    answers, undefined = model.ensemble.run(bound.matrix)
    faults = {"undefined": undefined, "not a distribution": {}}
    if model.ensemble.distributions is None:
        answers, is_valid = normalised(np.asarray(answers, dtype=np.float64))
        members = {row: is_valid[row].argmin() for row in np.unique(np.nonzero(~is_valid)[0]).tolist()}
        faults["not a distribution"] = {
            row: f"member {member + 1}: {answers[row, member].tolist()}"
            for row, member in members.items()
            if row not in undefined
        }
    if not (faulty := [row for seen in faults.values() for row in seen]):
        return Inference(model, bound.accepted, answers, bound.rejects)
    rejects = [rejected(bound.accepted[list(seen)], None, list(seen.values()), why) for why, seen in faults.items()]
    accepted = np.delete(bound.accepted, faulty)
    return Inference(model, accepted, np.delete(answers, faulty, axis=0), pa.concat_tables([bound.rejects, *rejects]))


def default_chunk_rows(model: Model) -> int:
    """Return how many rows a chunk can have within a fixed budget of memory.

    The factors below estimate the bytes that a row needs for each of its answers, feature values, input columns and
    classes.
    """
    width = sum(feature.size for feature in model.features)
    if model.ensemble.distributions is None:
        # The first term covers the answers, their copy, and the vertices and bounds that are made from them.
        row_bytes = 56 * _answer_size(model) + 28 * width + 32 * model.column_count
    else:
        # A row has at most one vertex for each distribution, and a forest with pure leaves has few of those.
        vertex_count = min(model.member_count, len(model.ensemble.distributions.probabilities))
        row_bytes = 2 * model.member_count + 8 * vertex_count + 40 * width + 24 * max(0, model.column_count - width)
    return max(1, min(_CHUNK_ROWS, _CHUNK_BYTES // (row_bytes + 32 * len(model.classes))))


def _answer_size(model: Model) -> int:
    """Return how many values the ensemble gives for one row: an id or a whole distribution from each member."""
    return model.member_count * (len(model.classes) if model.ensemble.distributions is None else 1)
