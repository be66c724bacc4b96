"""What the scorer decides about a block of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa

from batchcredal.decide.credal import CredalDecisions
from batchcredal.decide.grid import Indices, Mask, Ticks
from batchcredal.decide.members import Members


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

    @classmethod
    def joined(cls, blocks: Sequence[Decisions]) -> Decisions:
        """Put the blocks of one chunk together. Their members must share one table of distributions."""
        join: dict[type, Callable[[Any], Any]] = {Members: Members.joined, pa.DictionaryArray: pa.concat_arrays}
        return _combined(blocks, lambda parts: join.get(type(parts[0]), np.concatenate)(parts))  # type: ignore[no-any-return]

    def repeated(self, indices: Any, rows: Indices) -> Decisions:
        """Return the decisions for other `rows`, each of which has those at its index here."""

        def taken(parts: Sequence[Any]) -> Any:
            (values,) = parts
            if isinstance(values, Members):
                return values.of_rows(indices)[0]
            return values.take(indices, axis=0) if isinstance(values, np.ndarray) else values.take(indices)

        return replace(_combined([self], taken), rows=rows)  # type: ignore[no-any-return]


def _combined(parts: Sequence[Any], combine: Callable[[Sequence[Any]], Any]) -> Any:
    """Apply `combine` to each array of some decisions, and give the results the same form."""
    first = parts[0]
    if isinstance(first, Decisions | CredalDecisions):
        return type(first)(
            *(_combined([getattr(part, field.name) for part in parts], combine) for field in fields(first))
        )
    return None if first is None else combine(parts)
