"""Reading a job's calibration rows, once, into a local copy."""

import re
from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pyarrow as pa

from batchcredal.columns import column_names
from batchcredal.db.instance import DuckDb
from batchcredal.errors import UsageError
from batchcredal.hashing import short_hash, unique_name
from batchcredal.job.settings import Job
from batchcredal.model.directory import Model
from batchcredal.scorer.calibration_overlap import CalibrationSignatures, feature_signatures, key_signatures
from batchcredal.scorer.feature_counts import FeatureBins, FeatureSampler
from batchcredal.sources.column_uses import ColumnUses
from batchcredal.sources.fingerprints import Fingerprint
from batchcredal.sources.open import reader_for
from batchcredal.sources.reader import InputMissingError
from batchcredal.sources.table import Chunk
from batchcredal.steps.bind_source import takes_as_number
from batchcredal.steps.chunk_size import chunk_rows
from batchcredal.store.schema.layout import ROW_NUMBER


@dataclass(frozen=True)
class CalibrationProfile:
    """What a run compares its rows with: the calibration rows' hashes, to recognise them, and their features' bins."""

    signatures: CalibrationSignatures
    bins: FeatureBins


@dataclass(frozen=True)
class CalibrationCopy:
    """The calibration rows, read once into a local file. Its columns are the features, the label, groups and key."""

    name: str  # of the user's table, for messages
    calibration_id: str
    file: Path
    feature_count: int
    key_types: dict[str, str]  # empty unless the table has the job's key

    def chunks(self) -> Generator[Chunk]:
        """Read the rows back in chunks. The label is the first of each chunk's carried columns."""
        first_row = 0
        with pa.OSFile(str(self.file)) as file:
            for batch in pa.ipc.open_stream(file) if file.size() else []:
                features = batch.select(range(self.feature_count))
                yield Chunk(first_row, features, batch.select(range(self.feature_count, batch.num_columns)))
                first_row += batch.num_rows

    def profile(self, model: Model, key: Mapping[str, str]) -> CalibrationProfile:
        """`key` has the types of the source's key."""
        sampler = FeatureSampler(model.features)
        samples = []
        has_key = all(_are_spelled_alike(kind, self.key_types.get(name, "")) for name, kind in key.items())
        features = []
        keys = []
        for chunk in self.chunks():
            bound = model.binder.bind(chunk.features, self.name)
            features.append(feature_signatures(bound.matrix))
            samples.append(sampler.sample(bound, chunk.first_row))
            if has_key:
                keys.append(
                    key_signatures(
                        chunk.carried.select(range(chunk.carried.num_columns - len(key), chunk.carried.num_columns))
                    )[bound.accepted]
                )
        signatures = CalibrationSignatures(np.concatenate(features), np.concatenate(keys) if keys else None, list(key))
        return CalibrationProfile(signatures, FeatureBins(sampler, samples))


def read_calibration_rows(
    job: Job, folder: Path, model: Model, db: DuckDb, partition: str | None
) -> CalibrationCopy | None:
    """Copy the job's calibration rows to a scratch file, or return None if it has no `[calibration]`.

    The copy's `calibration_id` is a hash of everything that a calibration depends on.
    """
    if job.calibration is None:
        return None
    key = job.source.key or [ROW_NUMBER]
    file = db.scratch / f"calibration-{unique_name()}.arrow"
    file.touch()
    with ExitStack() as stack:
        try:
            uses = ColumnUses(features=model.features, key=job.source.key, kept=job.conformal.groups, optional=key)
            reader = reader_for(job.calibration, folder, job.source.partition_format)
            table = stack.enter_context(reader.open(db, partition, uses))
        except InputMissingError as error:  # unlike the source, these rows are part of the job's set-up
            raise UsageError(f"{error.absence} Correct the {error.setting} under [calibration].") from error
        features = takes_as_number(model)
        own_key = table.find(key, "[calibration]") if all(name in column_names(table.types) for name in key) else {}
        selection = table.select(
            table.find(list(features), "the model"),
            table.find([job.calibration.label], "[calibration]") | table.find(job.conformal.groups, "groups"),
            [name for name, is_number in features.items() if is_number],
            unhashed=own_key,
        )
        fingerprint = Fingerprint(selection.types, is_ordered=False)
        writer = None
        for chunk in stack.enter_context(closing(selection.chunks(chunk_rows(model, job.runtime, table.row_count)))):
            fingerprint.add(chunk.hashes)
            names = [*selection.features, *selection.carried]
            batch = pa.record_batch([*chunk.features.columns, *chunk.carried.columns], names=names)
            writer = writer or stack.enter_context(pa.ipc.new_stream(str(file), batch.schema))
            writer.write_batch(batch)
        key_types = {name: str(table.types[column]) for name, column in own_key.items()}
    settings = (job.credal, job.conformal, job.automation.model_dump(exclude={"audit"}))
    calibration_id = short_hash(model.model_id, settings, str(fingerprint), version("batchcredal"))
    return CalibrationCopy(table.name, calibration_id, file, len(features), key_types)


def _are_spelled_alike(first: str, second: str) -> bool:
    """Whether equal keys of these two SQL types have the same text. Keys are compared by their text."""
    if first == second:
        return not re.search(r"\[|STRUCT|MAP", first)
    return all(re.fullmatch(r"\w*INT|U?INTEGER|VARCHAR|ENUM.*|UUID|DOUBLE", kind) for kind in (first, second))
