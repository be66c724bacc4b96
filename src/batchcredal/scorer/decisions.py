"""What the scorer decides about a block of rows."""

from dataclasses import dataclass

from batchcredal.decide.credal import CredalDecisions
from batchcredal.decide.grid import Indices, Mask, Ticks


@dataclass(frozen=True)
class Decisions:
    """Each array has an entry for each row of the block. The conformal ones are None without a calibration."""

    rows: Indices  # their positions within the chunk
    probabilities: Ticks
    credal: CredalDecisions
    conformal: Mask | None
    conformal_was_empty: Mask | None
