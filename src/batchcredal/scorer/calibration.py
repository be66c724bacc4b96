"""Fitting the discard and the thresholds on labelled rows."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from batchcredal.decide.conformal import conformal_rank, rows_needed
from batchcredal.decide.grid import TICKS_IN_ONE, Floats, Indices, Ticks, from_ticks, to_ticks
from batchcredal.decide.members import Members
from batchcredal.decide.memorisation import look_memorised, shares_against
from batchcredal.decide.tuning import Sweep, candidate_discards, choose_discard, sweep
from batchcredal.errors import DataError
from batchcredal.job.settings import Conformal, Credal
from batchcredal.model.directory import Model
from batchcredal.scorer.from_settings import conformal_method, credal_method
from batchcredal.scorer.inference import Inference, infer
from batchcredal.scorer.rejects import RejectCount

log = logging.getLogger(__name__)

_MOST_CLASSES_NAMED = 12  # in the warning about classes with too few calibration rows


@dataclass(frozen=True)
class Calibration:
    """The fitted conformal thresholds and the chosen discard.

    They are held as the two tables that the store publishes, so a stored calibration behaves exactly as a fresh one.
    """

    thresholds: pa.Table  # one row for each class, in class order
    tuning: pa.Table  # one row for each candidate discard, ascending

    @property
    def discard(self) -> float:
        return float(self.tuning.filter(self.tuning["chosen"])["discard"][0].as_py())

    @cached_property
    def ticks(self) -> list[Ticks]:
        """The thresholds in use, and those before accretive completion."""
        columns = ("threshold", "uncompleted_threshold")
        return [to_ticks(self.thresholds[name].to_numpy().astype(np.float64)) for name in columns]

    def warn_of_shortfalls(self, credal: Credal, conformal: Conformal) -> None:
        """Warn of classes with too few calibration rows, and of tuning for coverage that cannot do its job."""
        short = [row for row in self.thresholds.to_pylist() if row["rank"] == 0]
        if short:
            named = [f"{row['class']} (has {row['rows']}, needs {row['rows_needed']})" for row in short]
            log.warning(
                "%d of the classes are in every conformal set, for want of calibration rows: %s. "
                "Add labelled rows, or lower the coverage.",
                len(short),
                ", ".join(named[:_MOST_CLASSES_NAMED]),
            )
        if credal.tune == "coverage" and credal.discard != "auto":
            log.warning('tune = "coverage" does nothing beside a number for discard. Set discard = "auto".')
        elif credal.tune == "coverage":
            widest = self.tuning.slice(0, 1).to_pylist()[0]
            rows = widest["labelled"]
            covered = round(widest["labelled"] * widest["coverage"])
            if rows - covered >= conformal_rank(rows, conformal.coverage):
                log.warning(
                    "No discard gives the credal sets a coverage of %g. With discard 0 they hold the true class in "
                    "%d of %d calibration rows, which supports %.4f. Lower the coverage, or use the conformal sets.",
                    conformal.coverage,
                    covered,
                    rows,
                    covered * 10**4 // (rows + 1) / 10**4,  # rounded down to the four decimals that are shown
                )


@dataclass(frozen=True)
class Evidence:
    """All that calibration needs from a block of rows."""

    labels: Indices
    true_class_ticks: Ticks  # the probability that each row gave to its true class
    true_class_scores: Ticks
    shares_against: Floats  # for each row, the share of members that give its true class no probability
    swept: Sweep  # how the credal sets do at each candidate discard
    every_score: Ticks  # [rows, classes], but left without rows unless the conformal method needs every score


class Observed(NamedTuple):
    """The model's answers for one chunk of calibration rows, and the evidence from each of its blocks."""

    inference: Inference
    evidence: list[Evidence]


class Calibrator:
    """Fits a `Calibration` in two steps: `observe` each chunk of labelled rows, and then `conclude` from them all.

    `where` and `label` are the names of the table and of its label column, for messages.
    """

    def __init__(
        self, model: Model, credal: Credal, conformal: Conformal, where: str, label: str, max_rejected: float
    ) -> None:
        self._model = model
        self._credal = credal
        self._conformal = conformal
        self._where = where
        self._label = label
        self._max_rejected = max_rejected
        self._method = credal_method(credal, model.classes)
        self._conformal_method = conformal_method(conformal, model.classes)
        given = [] if credal.discard == "auto" else [credal.discard]
        self._discards = sorted({*candidate_discards(credal.tune, model.member_count), *given})

    def observe(self, chunk: pa.RecordBatch | pa.Table, labels: pa.Array) -> Observed:
        """Run the model on a chunk of calibration rows. Several threads may call this at the same time."""
        positions = self._model.classes.positions(labels, f'Column "{self._label}" of {self._where}')
        inference = infer(self._model, chunk, self._where)
        evidence = [self._evidence(members, positions[rows]) for rows, members in inference.blocks()]
        return Observed(inference, evidence)

    def conclude(self, observed: Iterable[Observed]) -> Calibration:
        """Fit the thresholds and choose the discard, from the results of `observe` in the table's order."""
        evidence = []
        count = RejectCount(self._max_rejected, self._where)
        for inference, blocks in observed:
            count.add(inference.row_count, inference.rejects)
            evidence += blocks
        count.finish()
        if not evidence:
            raise DataError(f"{self._where} has no rows. Calibration needs labelled rows.")
        true_class_ticks = np.concatenate([block.true_class_ticks for block in evidence])
        against = np.concatenate([block.shares_against for block in evidence])
        is_trees = self._model.ensemble.distributions is not None
        if is_trees and look_memorised(against, true_class_ticks / TICKS_IN_ONE, self._model.member_count):
            log.warning(
                "The rows of %s look like rows that the model was trained on: it is hardly ever wrong about them. "
                "If they are, the sets will cover less than they promise. Calibrate on held-out rows.",
                self._where,
            )
        return Calibration(self._thresholds(evidence), self._tuning(evidence))

    def _evidence(self, members: Members, labels: Indices) -> Evidence:
        probabilities = to_ticks(members.mean)
        scores = self._conformal_method.scores(probabilities)
        return Evidence(
            labels=labels,
            true_class_ticks=probabilities[np.arange(len(labels)), labels],
            true_class_scores=scores[np.arange(len(labels)), labels],
            shares_against=shares_against(members, labels),
            swept=sweep(self._method, self._method.rank(members), labels, self._discards),
            every_score=scores if self._conformal_method.needs_every_score else scores[:0].copy(),
        )

    def _thresholds(self, evidence: list[Evidence]) -> pa.Table:
        in_use, fitted = self._conformal_method.fit(
            np.concatenate([block.true_class_scores for block in evidence]),
            np.concatenate([block.labels for block in evidence]),
            np.concatenate([block.every_score for block in evidence]),
        )
        return pa.table(
            {
                "position": np.arange(1, len(in_use) + 1),
                "class": self._model.classes.array,
                "target_coverage": self._conformal_method.coverages,
                "threshold": from_ticks(in_use),
                "uncompleted_threshold": from_ticks(fitted.ticks),
                "rows": fitted.rows,
                "rank": fitted.ranks,
                "rows_needed": [rows_needed(coverage) for coverage in self._conformal_method.coverages],
            }
        )

    def _tuning(self, evidence: list[Evidence]) -> pa.Table:
        swept = Sweep.joined([block.swept for block in evidence])
        discard = self._credal.discard
        if discard == "auto":
            discard = choose_discard(swept, self._discards, self._credal.tune, self._conformal.coverage)
        return swept.curve().with_columns(chosen=pl.col("discard") == discard).to_arrow()
