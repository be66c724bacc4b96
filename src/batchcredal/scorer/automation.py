"""From the calibration rows' decisions to the table `automation`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from batchcredal.decide.automation import at_prediction, fit_cutoff
from batchcredal.decide.grid import TICKS_IN_ONE, Indices, Mask, Ticks
from batchcredal.model.classes import Classes
from batchcredal.scorer.decisions import Decisions
from batchcredal.scorer.thresholds import LEAST_RECENT_ROWS, History

NO_AUTOMATION = pa.schema({"position": pa.int64(), "threshold": pa.float32()}).empty_table()


@dataclass(frozen=True)
class Candidates:
    """The candidates for automation among some labelled rows, as arrays with an entry for each."""

    prediction: Indices
    probabilities: Ticks  # of the predicted class
    is_wrong: Mask
    row_counts: Indices  # for each class, all the labelled rows among which its candidates were found

    @classmethod
    def of(cls, block: Decisions, labels: Indices) -> Candidates:
        chosen = block.is_candidate
        prediction = block.credal.prediction
        probabilities = at_prediction(block.probabilities, prediction)
        return cls(
            prediction[chosen],
            probabilities[chosen],
            (prediction != labels)[chosen],
            np.full(block.probabilities.shape[1], len(labels)),
        )

    @classmethod
    def joined(cls, parts: Sequence[Candidates]) -> Candidates:
        return cls(
            np.concatenate([part.prediction for part in parts]),
            np.concatenate([part.probabilities for part in parts]),
            np.concatenate([part.is_wrong for part in parts]),
            np.sum([part.row_counts for part in parts], axis=0),
        )

    def after(self, history: History, is_candidate: Mask) -> Candidates:
        """Return the candidates among recent labelled rows, and these too for each class that has few of those."""
        prediction = history.prediction[is_candidate]
        is_few = np.bincount(prediction, minlength=len(self.row_counts)) < LEAST_RECENT_ROWS
        kept = is_few[self.prediction]
        return Candidates(
            np.concatenate([prediction, self.prediction[kept]]),
            np.concatenate([history.probabilities[is_candidate], self.probabilities[kept]]),
            np.concatenate([history.labels[is_candidate] != prediction, self.is_wrong[kept]]),
            len(history.labels) + self.row_counts * is_few,
        )


def automation_table(
    candidates: Candidates, classes: Classes, max_errors: Sequence[float], confidence: float
) -> pa.Table:
    """Fit each class's threshold for automation, given the error that each may have."""
    order = np.argsort(candidates.prediction)
    counts = np.bincount(candidates.prediction, minlength=len(classes))
    cutoffs = [
        fit_cutoff(candidates.probabilities[own], candidates.is_wrong[own], max_error, confidence)
        for own, max_error in zip(np.split(order, np.cumsum(counts)[:-1]), max_errors, strict=True)
    ]
    return pa.table(
        {
            "position": np.arange(1, len(classes) + 1),
            "class": classes.array,
            "max_error": pa.array(max_errors, pa.float64()),
            "confidence": [confidence] * len(classes),
            "threshold": pa.array(
                [None if own.obstacle else own.ticks / TICKS_IN_ONE for own in cutoffs], pa.float32()
            ),
            "rows": [own.rows for own in cutoffs],
            "errors": [own.errors for own in cutoffs],
            "share": [own.rows for own in cutoffs] / candidates.row_counts,
            "candidate_rows": counts,
            "candidate_errors": np.bincount(candidates.prediction[candidates.is_wrong], minlength=len(classes)),
            "reason": pa.array([own.obstacle for own in cutoffs], pa.string()),
            "rows_needed": pa.array([own.rows_needed for own in cutoffs], pa.int64()),
        }
    )
