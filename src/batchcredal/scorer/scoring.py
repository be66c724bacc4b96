"""The only scoring logic: every engine and interface calls this."""

from collections.abc import Iterator
from dataclasses import dataclass

from batchcredal.decide.conformal import are_empty, conformal_sets
from batchcredal.decide.credal import CredalDecisions
from batchcredal.decide.grid import Indices, Mask, Ticks, to_ticks
from batchcredal.decide.ranking import kept_count
from batchcredal.errors import UsageError
from batchcredal.job.settings import Conformal, Credal
from batchcredal.model.directory import Model
from batchcredal.scorer.calibration import Calibration
from batchcredal.scorer.from_settings import credal_method
from batchcredal.scorer.inference import Inference


@dataclass(frozen=True)
class Decisions:
    """Everything decided about a block of rows. The conformal fields are None without a calibration."""

    rows: Indices  # within the chunk
    probabilities: Ticks
    credal: CredalDecisions
    conformal: Mask | None
    conformal_was_empty: Mask | None


class ChunkScorer:
    """Holds no state between chunks, so threads can share one."""

    def __init__(self, model: Model, credal: Credal, conformal: Conformal, calibration: Calibration | None) -> None:
        self.model, self.credal, self.conformal, self.calibration = model, credal, conformal, calibration
        if calibration is not None:
            self.discard = calibration.discard
        elif credal.discard != "auto":
            self.discard = credal.discard
        else:
            raise UsageError('discard = "auto" needs calibration rows. Give them, or give a number for discard.')
        self.method = credal_method(credal, model.classes)
        self._keep = kept_count(model.member_count, self.discard)

    def decide(self, inference: Inference) -> Iterator[Decisions]:
        """The decisions for the accepted rows, in blocks and in order."""
        for rows, members in inference.blocks():
            probabilities = to_ticks(members.mean)
            credal = self.method.decide(self.method.rank(members), self._keep)
            if self.calibration is None:
                yield Decisions(rows, probabilities, credal, None, None)
            else:
                sets = conformal_sets(
                    probabilities, self.calibration.ticks["threshold"], self.conformal.empty != "keep"
                )
                was_empty = are_empty(probabilities >= self.calibration.ticks["uncompleted_threshold"])
                yield Decisions(rows, probabilities, credal, sets, was_empty)
