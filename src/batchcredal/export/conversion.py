"""What a converted model must bring to be verified and saved, whatever it was converted from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from batchcredal.decide.grid import Floats
from batchcredal.model.classes import Classes
from batchcredal.model.manifest import Feature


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
    # Given rows of the sample: made-up rows that are fit to store, and others that try the conversion hard.
    probes: Callable[[Floats], tuple[Floats, Floats]]
