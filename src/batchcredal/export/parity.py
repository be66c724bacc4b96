"""Proving that the graphs answer as the model that they came from."""

import numpy as np

from batchcredal.decide.grid import Floats, are_distributions
from batchcredal.errors import ModelError, listed
from batchcredal.export.conversion import Conversion
from batchcredal.model.ensemble import Ensemble

_TOLERANCE = 1e-5
_VALUES_AT_ONCE = 2**22


def check_parity(conversion: Conversion, ensemble: Ensemble, rows: Floats, what: str) -> None:
    """Compare every member, and their mean, on every row."""
    member_count, class_count = len(conversion.member_names), len(conversion.classes)
    table = ensemble.distributions
    row_values = max(member_count * (1 if table else class_count), class_count, rows.shape[1])
    for start in range(0, len(rows), step := max(1, _VALUES_AT_ONCE // row_values)):
        block = rows[start : start + step]
        answers, originals = ensemble.answers(block), conversion.original(block)
        total = np.zeros((len(block), class_count))
        for number, name in enumerate(conversion.member_names):
            exported = np.asarray(
                table.probabilities[answers[:, number].astype(np.intp)] if table else answers[:, number], float
            )
            _compare(exported, next(originals), f"Member {number + 1}, {name},", what)
            total += exported
        for whole in originals:
            _compare(total / member_count, whole, "The members' mean", what)


def _compare(exported: Floats, original: Floats, subject: str, what: str) -> None:
    # Where neither gives a distribution, a job rejects the row.
    agrees = (np.abs(exported - original) <= _TOLERANCE).all(axis=1)
    agrees |= ~(are_distributions(exported) | are_distributions(original))
    if not agrees.all():
        row = int(agrees.argmin())
        raise ModelError(
            f"{subject} gives [{listed(exported[row].round(6))}] in ONNX but [{listed(original[row].round(6))}] in the "
            f"original, on a row of {what}. Nothing was saved. It may use an option that docs/models.md does not "
            "list, come from another release of its library, or be random, as a network is with dropout left on."
        )
