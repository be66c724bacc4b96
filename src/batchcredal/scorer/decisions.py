"""What the scorer decides about a block of rows."""

from dataclasses import dataclass

import pyarrow as pa

from batchcredal.decide.credal import CredalDecisions
from batchcredal.decide.grid import Indices, Mask, Ticks


@dataclass(frozen=True)
class Decisions:
    """The scorer's results for one block, as arrays with an entry for each of its rows.

    `conformal` and `conformal_was_empty` are None if the scorer has no calibration.
    """

    rows: Indices  # the positions of the block's rows within their chunk
    probabilities: Ticks
    credal: CredalDecisions
    conformal: Mask | None
    conformal_was_empty: Mask | None
    is_candidate: Mask  # whether the row would be automated if its probability were high enough
    automate: Mask
    groups: pa.DictionaryArray | None = None
    scores: Ticks | None = None  # the conformal scores, where they are not the probabilities
