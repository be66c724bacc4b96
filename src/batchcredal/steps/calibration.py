"""A job's calibration: the stored one if nothing that it depends on has changed, or else a new one."""

import logging
import re
from collections.abc import Callable, Generator, Iterable, Mapping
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
from batchcredal.model.directory import ONE_MEMBER, Model
from batchcredal.model.features import REJECT_SCHEMA
from batchcredal.monitoring.coverage import SliceCounts, baseline_counts, baseline_table
from batchcredal.monitoring.outcome_counts import class_names
from batchcredal.scorer.calibration import Calibration, Calibrator, Observed
from batchcredal.scorer.calibration_overlap import CalibrationSignatures, feature_signatures, key_signatures
from batchcredal.scorer.inference import Inference
from batchcredal.scorer.scoring import ChunkScorer
from batchcredal.sources.column_uses import ColumnUses
from batchcredal.sources.fingerprints import Fingerprint
from batchcredal.sources.open import reader_for
from batchcredal.sources.reader import InputMissingError
from batchcredal.sources.table import Chunk
from batchcredal.steps.bind_source import takes_as_number
from batchcredal.steps.threads import chunk_rows, map_in_order
from batchcredal.store.records import StoredCalibration
from batchcredal.store.schema.layout import ROW_NUMBER

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CalibrationCopy:
    """The calibration rows, read once into a local file. Its columns are the features, the label, and then the key."""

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

    def signatures(self, model: Model, key: Mapping[str, str]) -> CalibrationSignatures:
        """Return the hashes by which these rows are recognised in the source. `key` has the source's key types."""
        has_key = all(_are_spelled_alike(kind, self.key_types.get(name, "")) for name, kind in key.items())
        features = []
        keys = []
        for chunk in self.chunks():
            bound = model.binder.bind(chunk.features, self.name)
            features.append(feature_signatures(bound.matrix))
            if has_key:
                keys.append(key_signatures(chunk.carried.select(range(1, 1 + len(key))))[bound.accepted])
        return CalibrationSignatures(np.concatenate(features), np.concatenate(keys) if keys else None, list(key))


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
            uses = ColumnUses(features=model.features, key=job.source.key)
            table = stack.enter_context(reader_for(job.calibration, folder).open(db, partition, uses))
        except InputMissingError as error:  # unlike the source, these rows are part of the job's set-up
            raise UsageError(f"There is no file at {error.path}. Correct the path under [calibration].") from error
        features = takes_as_number(model)
        own_key = table.find(key, "[calibration]") if all(name in column_names(table.types) for name in key) else {}
        selection = table.select(
            table.find(list(features), "the model"),
            table.find([job.calibration.label], "[calibration]"),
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
    calibration_id = short_hash(model.model_id, job.credal, job.conformal, str(fingerprint), version("batchcredal"))
    return CalibrationCopy(table.name, calibration_id, file, len(features), key_types)


def job_scorer(
    job: Job,
    model: Model,
    rows: CalibrationCopy | None,
    stored: StoredCalibration | None = None,
    on_inference: Callable[[Inference], None] = lambda inference: None,
) -> ChunkScorer:
    """A scorer with the `stored` calibration, or else with one that is fitted to `rows`."""
    calibration = None
    if model.member_count == 1:
        log.warning(ONE_MEMBER)
    if job.calibration is not None and rows is not None:
        if stored is not None:
            calibration = Calibration(stored.thresholds, stored.tuning)
        else:
            log.info("Calibrating on %s.", rows.name)
            label = job.calibration.label
            calibrator = Calibrator(model, job.credal, job.conformal, rows.name, label, job.checks.max_rejected)
            calibration = calibrate_on(calibrator, rows.chunks(), job.runtime.threads, on_inference)
        calibration.warn_of_shortfalls(job.credal, job.conformal)
    return ChunkScorer(model, job.credal, job.conformal, calibration)


def calibrate_on(
    calibrator: Calibrator,
    chunks: Iterable[Chunk],
    threads: int,
    on_inference: Callable[[Inference], None] = lambda inference: None,
) -> Calibration:
    """Fits a calibration to chunks that carry the label first. `on_inference` is called from several threads."""

    def observe(chunk: Chunk) -> Observed:
        observed = calibrator.observe(chunk.features, chunk.carried[0])
        on_inference(observed.inference)
        return observed

    with closing(map_in_order(observe, chunks, threads)) as observed:
        return calibrator.conclude(observed)


def calibrate_for_run(
    job: Job, model: Model, rows: CalibrationCopy | None, stored: StoredCalibration | None, db: DuckDb
) -> tuple[ChunkScorer, StoredCalibration | None]:
    """Return a run's scorer, and its calibration as a store holds it, with the baseline for measuring drift.

    The baseline can be counted only once the thresholds are known. The members' answers are saved to disk until then,
    so that the model runs only once.
    """
    answer_files = []

    def save(inference: Inference) -> None:
        answer_files.append(file := db.scratch / f"answers-{unique_name()}.npy")
        np.save(file, inference.answers)

    def count(file: Path) -> SliceCounts:
        answers = np.load(file)
        file.unlink()
        return baseline_counts(
            scorer.decide(Inference(model, np.arange(len(answers)), answers, REJECT_SCHEMA.empty_table()))
        )

    scorer = job_scorer(job, model, rows, stored, save)
    if stored is not None or scorer.calibration is None:
        return scorer, stored
    counts = sum(map_in_order(count, answer_files, job.runtime.threads), SliceCounts())
    with db.connect() as connection:
        baseline = baseline_table(counts, class_names(connection, model.classes))
    return scorer, StoredCalibration(scorer.calibration.thresholds, scorer.calibration.tuning, baseline)


def _are_spelled_alike(first: str, second: str) -> bool:
    """Whether equal keys of these two SQL types have the same text. Keys are compared by their text."""
    if first == second:
        return not re.search(r"\[|STRUCT|MAP", first)
    return all(re.fullmatch(r"\w*INT|U?INTEGER|VARCHAR|ENUM.*|UUID|DOUBLE", kind) for kind in (first, second))
