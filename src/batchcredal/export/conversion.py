"""What a converted model must bring to be verified and saved, whatever it was converted from."""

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
    source: str  # the kind of estimator, for the manifest
    features: list[Feature]
    classes: Classes
    member_names: list[str]  # for messages
    preprocessing: bytes | None
    graphs: list[bytes]
    # The source's own probabilities for rows of features: each member's in turn, then the whole's where it has one.
    original: Callable[[Floats], Iterator[Floats]]
    sample: BoundRows
    # The same for the sample as the user gave it, by position among its accepted rows.
    original_on_sample: Callable[[Indices], Iterator[Floats]]
    compared: Indices  # those of the accepted rows that it can be asked about
    # Given rows of the sample: made-up rows that are fit to store, and others that try the conversion hard.
    probes: Callable[[Floats], tuple[Floats, Floats]]
    advice: str = ""  # a likely cause and its remedy, should the parity check fail


def check_some_row_is_accepted(sample: BoundRows) -> None:
    if not len(sample.accepted):
        raise DataError(f"The model can score no row of the sample. {describe_first(sample.rejects)}")
