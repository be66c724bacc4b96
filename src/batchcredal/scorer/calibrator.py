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

from batchcredal.decide.automation import are_candidates
from batchcredal.decide.grid import TICKS_IN_ONE, Floats, Indices, Ticks, to_ticks
from batchcredal.decide.memorisation import look_memorised, shares_against
from batchcredal.decide.tuning import Sweep, candidate_discards, choose_discard, sweep
from batchcredal.errors import DataError
from batchcredal.job.settings import Automation, Conformal, Credal
from batchcredal.model.directory import Model
from batchcredal.scorer.automation import NO_AUTOMATION, Candidates, automation_table
from batchcredal.scorer.calibration import Calibration
from batchcredal.scorer.decisions import Decisions
from batchcredal.scorer.from_settings import conformal_method, credal_method, max_errors
from batchcredal.scorer.groups import check_group_count
from batchcredal.scorer.inference import Block, Inference, infer_for_sets
from batchcredal.scorer.rejects import RejectCount
from batchcredal.scorer.scoring import ChunkScorer
from batchcredal.scorer.thresholds import History, TrueScores, fit_cells

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evidence:
    """All that calibration needs from a block of rows."""

    labels: Indices
    true_class_ticks: Ticks  # the probability that each row gave to its true class
    true_class_scores: Ticks
    groups: pa.DictionaryArray | None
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
    set_sizes: tuple[int, int]  # the sets' total size, and what it would be if the thresholds did not adapt


class Draft(NamedTuple):
    """The result of the first pass."""

    scorer: ChunkScorer  # It gives the final sets, but automates nothing.
    unadapted: Calibration


class Calibrator:
    """Fits a `Calibration`. Call `observe` on each chunk of labelled rows, then `draft`, then `review` on each
    block that the draft decides, and then `conclude`.

    `where` and `label` are the names of the table and of its label column, for messages. With a `history`, the
    thresholds adapt to it.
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
        history: History | None = None,
    ) -> None:
        self._model = model
        self._credal = credal
        self._conformal = conformal
        self._max_errors = max_errors(automation, model.classes)
        self._confidence = automation.confidence
        self._history = history
        self._where = where
        self._label = label
        self._max_rejected = max_rejected
        self._method = credal_method(credal, model.classes)
        self._conformal_method = conformal_method(conformal, model.classes)
        given = [] if credal.discard == "auto" else [credal.discard]
        self._discards = sorted({*candidate_discards(credal.tune, model.member_count), *given})

    def observe(self, chunk: pa.RecordBatch | pa.Table, carried: pa.RecordBatch | pa.Table) -> Observed:
        """Run the model on a chunk of calibration rows. Several threads may call this at the same time.

        `carried` starts with the rows' label, and then the columns of their groups.
        """
        positions = self._model.classes.positions(carried.column(0), f'Column "{self._label}" of {self._where}')
        groups = carried.select(range(1, 1 + len(self._conformal.groups)))
        bound = self._model.binder.bind(chunk, self._where)
        inference = infer_for_sets(self._model, self._conformal, bound, groups, self._where)
        self._check_group_count(inference.groups)
        evidence = [self._evidence(block, positions[block.rows]) for block in inference.blocks()]
        return Observed(inference, positions[inference.accepted], evidence)

    def draft(self, observed: Iterable[Observed]) -> Draft:
        """Fit the conformal thresholds and the discard. `observed` must be in the table's order."""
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
        groups = None
        if self._conformal.groups:
            groups = pa.chunked_array([block.groups for block in evidence]).combine_chunks()
            self._check_group_count(groups)
        rows = TrueScores(
            np.concatenate([block.true_class_scores for block in evidence]),
            np.concatenate([block.labels for block in evidence]),
            groups,
        )
        every_score = np.concatenate([block.every_score for block in evidence])
        tuning = self._tuning(evidence)

        def fitted(history: History | None) -> Calibration:
            thresholds, p_values = fit_cells(self._conformal_method, self._model.classes, rows, every_score, history)
            return Calibration(thresholds, tuning, NO_AUTOMATION, p_values)

        unadapted = fitted(None)
        calibration = fitted(self._history) if self._history else unadapted
        return Draft(ChunkScorer(self._model, self._credal, self._conformal, calibration), unadapted)

    def review(self, draft: Draft, block: Decisions, labels: Indices) -> Reviewed:
        assert block.conformal is not None
        class_count = len(self._model.classes)
        covered = labels[block.conformal[np.arange(len(labels)), labels]]
        scores = block.probabilities if block.scores is None else block.scores
        unadapted, _ = self._conformal_method.sets(scores, *draft.unadapted.ticks_of(block.groups))
        return Reviewed(
            Candidates.of(block, labels),
            block.conformal.sum(axis=0) - np.bincount(covered, minlength=class_count),
            len(labels) - np.bincount(labels, minlength=class_count),
            (int(block.conformal.sum()), int(unadapted.sum())),
        )

    def conclude(self, draft: Draft, reviewed: Sequence[Reviewed]) -> ChunkScorer:
        """Return the final scorer, given the review of every calibration row."""
        drafted = draft.scorer.calibration
        assert drafted is not None
        candidates = Candidates.joined([block.candidates for block in reviewed])
        if history := self._history:
            sets, was_empty = self._conformal_method.sets(history.scores, *drafted.ticks_of(history.groups))
            candidates = candidates.after(history, are_candidates(sets, was_empty, history.prediction))
        automation = automation_table(candidates, self._model.classes, self._max_errors, self._confidence)
        other_rows = np.sum([block.other_rows for block in reviewed], axis=0)
        shares = np.sum([block.in_other_sets for block in reviewed], axis=0) / np.maximum(other_rows, 1)
        size, unadapted_size = np.sum([block.set_sizes for block in reviewed], axis=0)
        # These two describe the sets of all the groups together, so the groups' own rows leave them NULL.
        overall = {
            "in_other_sets": pa.array(shares, mask=other_rows == 0),
            "set_growth": pa.repeat(size / unadapted_size if unadapted_size else 1.0, len(shares)),
        }
        thresholds = drafted.thresholds
        for name, values in overall.items():
            padding = pa.nulls(thresholds.num_rows - len(values), values.type)
            thresholds = thresholds.append_column(name, pa.concat_arrays([values, padding]))
        calibration = Calibration(thresholds, drafted.tuning, automation, drafted.p_values)
        return ChunkScorer(self._model, self._credal, self._conformal, calibration)

    def _check_group_count(self, groups: pa.DictionaryArray | None) -> None:
        if groups is not None:
            check_group_count(len(groups.dictionary), len(self._model.classes), self._conformal.groups, self._where)

    def _evidence(self, block: Block, labels: Indices) -> Evidence:
        members = block.members
        probabilities = to_ticks(members.mean)
        scores = self._conformal_method.score.of(probabilities, block.noise)
        return Evidence(
            labels=labels,
            true_class_ticks=probabilities[np.arange(len(labels)), labels],
            true_class_scores=scores[np.arange(len(labels)), labels],
            groups=block.groups,
            shares_against=shares_against(members, labels),
            swept=sweep(self._method, self._method.rank(members), labels, self._discards),
            every_score=scores if self._conformal_method.needs_every_score else scores[:0].copy(),
        )

    def _tuning(self, evidence: list[Evidence]) -> pa.Table:
        swept = Sweep.joined([block.swept for block in evidence])
        discard = self._credal.discard
        if discard == "auto":
            discard = choose_discard(swept, self._discards, self._credal.tune, self._conformal.coverage)
        return swept.curve().with_columns(chosen=pl.col("discard") == discard).to_arrow()
