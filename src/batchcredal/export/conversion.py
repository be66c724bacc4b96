"""The result of converting a model to ONNX, in the same form for estimators and for ONNX files."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from batchcredal.decide.grid import Floats, Indices
from batchcredal.errors import DataError
from batchcredal.model.classes import Classes
from batchcredal.model.features import BoundRows
from batchcredal.model.manifest import Feature
from batchcredal.scorer.rejects import describe_first


@dataclass(frozen=True)
class Conversion:
    """A model's ONNX graphs, with all that is needed to check them against the original model and to save them."""

    source: str  # the kind of estimator, for the manifest
    features: list[Feature]
    classes: Classes
    member_names: list[str]  # for messages
    preprocessing: bytes | None
    graphs: list[bytes]
    # Returns the original model's probabilities for a matrix of features. It yields each member's in turn, and then the
    # whole estimator's, if the members came from a single estimator.
    original: Callable[[Floats], Iterator[Floats]]
    sample: BoundRows
    # Like `original`, for rows of the sample as the user gave them. It takes their indices among the accepted rows.
    original_on_sample: Callable[[Indices], Iterator[Floats]]
    compared: Indices  # the indices that `original_on_sample` may be given
    # Takes the sample's matrix, and returns two matrices of made-up rows. Some of the first go in the manifest. The
    # second is only for the parity check, and holds the rows on which a conversion is most likely to be wrong.
    probes: Callable[[Floats], tuple[Floats, Floats]]
    # Turns rows of the sample's matrix, or probes, into the graphs' input. They differ if a feature is a text.
    as_input: Callable[[Floats], Floats] = lambda rows: rows
    advice: str = ""  # a likely cause and its remedy, should the parity check fail


def check_some_row_is_accepted(sample: BoundRows) -> None:
    if not len(sample.accepted):
        raise DataError(f"The model can score no row of the sample. {describe_first(sample.rejects)}")
