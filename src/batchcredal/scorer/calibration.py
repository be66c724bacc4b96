"""Fitting the discard and the thresholds on labelled rows."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from batchcredal.decide.grid import Indices, Ticks, from_ticks, to_ticks
from batchcredal.decide.label import fit_thresholds, rows_needed
from batchcredal.decide.metrics import measure
from batchcredal.decide.ranking import rank_members
from batchcredal.decide.tuning import CANDIDATE_DISCARDS, best_discard, tally_discards
from batchcredal.errors import DataError, listed
from batchcredal.job.settings import Conformal, Credal
from batchcredal.model.directory import Model
from batchcredal.scorer.inference import member_blocks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Calibration:
    """Held as the two tables that are published, so that a stored calibration is the same thing as a fresh one."""

    thresholds: pa.Table  # one row for each class, in class order
    tuning: pa.Table  # one row for each candidate discard

    @property
    def discard(self) -> float:
        return float(self.tuning.filter(self.tuning["chosen"])["discard"][0].as_py())

    @property
    def threshold_ticks(self) -> Ticks:
        return to_ticks(self.thresholds["threshold"].to_numpy().astype(np.float64))

    def warn_of_shortfalls(self) -> None:
        short = [row for row in self.thresholds.to_pylist() if row["rank"] == 0]
        if short:
            log.warning(
                "These classes are in every conformal set, for want of calibration rows: %s. "
                "Add labelled rows, or lower the coverage.",
                listed(f"{row['class']} (has {row['rows']}, needs {row['rows_needed']})" for row in short).replace(
                    '"', ""
                ),
            )


@dataclass(frozen=True)
class Evidence:
    """All that calibration needs from one chunk."""

    labels: Indices
    true_class_ticks: Ticks
    tally: pl.DataFrame


class Calibrator:
    def __init__(self, model: Model, credal: Credal, conformal: Conformal, where: str, label: str) -> None:
        self._model, self._credal, self._conformal, self._where, self._label = (
            model,
            credal,
            conformal,
            where,
            label,
        )
        self._discards = sorted({*CANDIDATE_DISCARDS, *([] if credal.discard == "auto" else [credal.discard])})

    def observe(self, chunk: pa.RecordBatch | pa.Table, labels: pa.Array, first_row: int) -> Evidence:
        positions = self._model.classes.positions(labels, f'Column "{self._label}" of {self._where}')
        true_class_ticks = np.empty(len(positions), dtype=np.int32)
        tallies = []
        for rows, members in member_blocks(self._model, chunk, self._where, first_row):
            true_class_ticks[rows] = to_ticks(members.mean[np.arange(members.row_count), positions[rows]])
            ranking = rank_members(members)
            tallies.append(tally_discards(ranking, positions[rows], self._discards, self._credal.include_reference))
        return Evidence(positions, true_class_ticks, pl.concat(tallies))

    def conclude(self, observed: Iterable[Evidence]) -> Calibration:
        evidence = list(observed)
        if not evidence:
            raise DataError(f"{self._where} has no rows. Calibration needs labelled rows.")
        return Calibration(self._thresholds(evidence), self._tuning(evidence))

    def _thresholds(self, evidence: list[Evidence]) -> pa.Table:
        classes, coverage = self._model.classes, self._conformal.coverage
        thresholds = fit_thresholds(
            np.concatenate([part.true_class_ticks for part in evidence]),
            np.concatenate([part.labels for part in evidence]),
            len(classes),
            coverage,
            self._conformal.per_class,
        )
        return pa.table(
            {
                "position": np.arange(1, len(classes) + 1),
                "class": classes.array,
                "target_coverage": np.full(len(classes), coverage),
                "threshold": from_ticks(thresholds.ticks),
                "rows": thresholds.rows,
                "rank": thresholds.ranks,
                "rows_needed": np.full(len(classes), rows_needed(coverage)),
            }
        )

    def _tuning(self, evidence: list[Evidence]) -> pa.Table:
        curve = measure(pl.concat([part.tally for part in evidence]), by=["discard"]).drop("scored")
        wanted = self._credal.discard
        discard = best_discard(curve, self._credal.tune) if wanted == "auto" else wanted
        return curve.with_columns(chosen=pl.col("discard") == discard).to_arrow()
