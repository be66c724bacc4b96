"""Fitting a calibration to labelled rows, in two passes.

The first pass fits the conformal thresholds and the discard. Only then can the rows' sets be decided, and the second
pass fits the thresholds for automation to those.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from batchcredal.decide.conformal import rows_needed
from batchcredal.decide.grid import TICKS_IN_ONE, Floats, Indices, Ticks, from_ticks, to_ticks
from batchcredal.decide.members import Members
from batchcredal.decide.memorisation import look_memorised, shares_against
from batchcredal.decide.tuning import Sweep, candidate_discards, choose_discard, sweep
from batchcredal.errors import DataError
from batchcredal.job.settings import Automation, Conformal, Credal
from batchcredal.model.directory import Model
from batchcredal.scorer.automation import NO_AUTOMATION, Candidates, automation_table
from batchcredal.scorer.calibration import Calibration
from batchcredal.scorer.decisions import Decisions
from batchcredal.scorer.from_settings import conformal_method, credal_method, max_errors
from batchcredal.scorer.inference import Inference, infer
from batchcredal.scorer.rejects import RejectCount
from batchcredal.scorer.scoring import ChunkScorer

log = logging.getLogger(__name__)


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
    labels: Indices  # of the rows that the model accepted
    evidence: list[Evidence]


class Reviewed(NamedTuple):
    """What the second pass needs from a block of calibration rows, once their sets are decided."""

    candidates: Candidates
    in_other_sets: Indices  # for each class, the rows of other classes whose conformal set holds it
    other_rows: Indices  # for each class, the rows of other classes

    @classmethod
    def of(cls, block: Decisions, labels: Indices) -> "Reviewed":
        assert block.conformal is not None
        class_count = block.conformal.shape[1]
        covered = labels[block.conformal[np.arange(len(labels)), labels]]
        return cls(
            Candidates.of(block, labels),
            block.conformal.sum(axis=0) - np.bincount(covered, minlength=class_count),
            len(labels) - np.bincount(labels, minlength=class_count),
        )


class Calibrator:
    """Fits a `Calibration`. Call `observe` on each chunk of labelled rows, then `draft`, and then `conclude`.

    `where` and `label` are the names of the table and of its label column, for messages.
    """

    def __init__(
        self,
        model: Model,
        credal: Credal,
        conformal: Conformal,
        automation: Automation,
        where: str,
        label: str,
        max_rejected: float,
    ) -> None:
        self._model = model
        self._credal = credal
        self._conformal = conformal
        self._max_errors = max_errors(automation, model.classes)
        self._confidence = automation.confidence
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
        return Observed(inference, positions[inference.accepted], evidence)

    def draft(self, observed: Iterable[Observed]) -> ChunkScorer:
        """Return a scorer that gives the final sets but automates nothing. `observed` must be in the table's order."""
        evidence = []
        count = RejectCount(self._max_rejected, self._where)
        for inference, _, blocks in observed:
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
                "If they are, the sets will cover less than they promise, and automated rows will be wrong more often. "
                "Calibrate on held-out rows.",
                self._where,
            )
        calibration = Calibration(self._thresholds(evidence), self._tuning(evidence), NO_AUTOMATION)
        return ChunkScorer(self._model, self._credal, self._conformal, calibration)

    def conclude(self, draft: ChunkScorer, reviewed: Sequence[Reviewed]) -> ChunkScorer:
        """Return the final scorer, given what `draft` decided about every calibration row."""
        assert draft.calibration is not None
        candidates = Candidates.joined([block.candidates for block in reviewed])
        automation = automation_table(candidates, self._model.classes, self._max_errors, self._confidence)
        other_rows = np.sum([block.other_rows for block in reviewed], axis=0)
        shares = np.sum([block.in_other_sets for block in reviewed], axis=0) / np.maximum(other_rows, 1)
        thresholds = draft.calibration.thresholds.append_column("in_other_sets", pa.array(shares, mask=other_rows == 0))
        calibration = Calibration(thresholds, draft.calibration.tuning, automation)
        return ChunkScorer(self._model, self._credal, self._conformal, calibration)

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
