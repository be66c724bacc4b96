"""The parity check: the exported graphs must give the same probabilities as the original model."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchcredal.decide.grid import Floats, normalised
from batchcredal.errors import DataError, ModelError, listed
from batchcredal.export.conversion import Conversion
from batchcredal.export.refusals import ANY_MODEL
from batchcredal.model.ensemble import Ensemble

# The largest difference that is allowed in any one probability.
TOLERANCE = 1e-5
# The size of a block of rows. This many float64 values take 32 MB.
_VALUES_AT_ONCE = 2**22
_USUAL_CAUSES = (
    "It may use an option that docs/models.md does not list, come from another release of its library, or be random, "
    "as a network is with dropout left on."
)


def check_parity(conversion: Conversion, ensemble: Ensemble, probes: Floats) -> None:
    """Compare every member, and their mean, on the sample as it was given and on the probes.

    Rows for which a step has no result are left out, since a job rejects them.
    """
    member_count = len(conversion.member_names)
    class_count = len(conversion.classes)
    width = sum(feature.size for feature in conversion.features)
    row_values = max(member_count * (1 if ensemble.distributions else class_count), class_count, width)
    faults = []
    for positions in blocks(conversion.compared, row_values):
        rows = np.asarray(conversion.sample.matrix[positions], dtype=np.float64)
        faults += _check_block(conversion, ensemble, rows, positions, conversion.original_on_sample, "the sample")
    if faults and len(faults) == len(conversion.compared):
        raise DataError(f"The model can score no row of the sample. The first gives {faults[0]}.")
    for rows in blocks(probes, row_values):
        _check_block(conversion, ensemble, rows, rows, conversion.original, "the probes")


def blocks(rows: NDArray[Any], row_values: int) -> Iterator[NDArray[Any]]:
    """Split rows into blocks of bounded memory, given that each row needs `row_values` numbers."""
    step = max(1, _VALUES_AT_ONCE // row_values)
    return (rows[start : start + step] for start in range(0, len(rows), step))


def _check_block(
    conversion: Conversion,
    ensemble: Ensemble,
    rows: Floats,
    asked: Any,
    ask: Callable[[Any], Iterator[Floats]],
    what: str,
) -> list[str]:
    """Compare on some rows, and return the faults of those that are left out. `ask(asked)` gives the original's."""
    answers, faults = ensemble.run(conversion.as_input(rows))
    if len(faults) == len(rows):
        return list(faults.values())
    answers = np.delete(answers, list(faults), axis=0)
    originals = ask(np.delete(asked, list(faults), axis=0))
    table = ensemble.distributions
    total = np.zeros((len(answers), len(conversion.classes)))
    for number, name in enumerate(conversion.member_names):
        exported = np.asarray(
            table.probabilities[answers[:, number].astype(np.intp)] if table else answers[:, number], float
        )
        _compare(exported, next(originals), f"Member {number + 1}, {name},", what, conversion.advice)
        total += exported
    for whole in originals:
        _compare(total / len(conversion.member_names), whole, "The members' mean", what, conversion.advice)
    return list(faults.values())


def _compare(exported: Floats, original: Floats, subject: str, what: str, advice: str) -> None:
    # A row also agrees if neither side gives a valid distribution for it, since a job rejects such a row.
    agrees = (np.abs(exported - original) <= TOLERANCE).all(axis=1)
    agrees |= ~(normalised(exported)[1] | normalised(original)[1])
    if not agrees.all():
        row = int(agrees.argmin())
        raise ModelError(
            f"{subject} gives [{listed(exported[row].round(6))}] in ONNX but [{listed(original[row].round(6))}] in the "
            f"original, on a row of {what}. Nothing was saved. {advice or _USUAL_CAUSES} If that cannot be changed, "
            f"{ANY_MODEL}."
        )
