"""manifest.json: what a model takes and gives. schemas/manifest.schema.json is generated from it."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic
from pydantic import BaseModel, ConfigDict, Field, model_validator

from batchcredal.errors import ModelError

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"
GRAPH_FILE = "model.onnx"
# The store has 16 bits for a count of members, and 15 for a class's position.
MOST_MEMBERS = 10_000
MOST_CLASSES = 10_000

ClassValue = bool | int | float | str
ClassType = Literal["boolean", "integer", "float", "string"]


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Feature(_Record):
    name: str
    type: Literal["float32"]
    nullable: bool
    """Whether the model takes a missing value here."""


class Probe(_Record):
    """A made-up row with its verified answer, replayed whenever the model loads."""

    features: list[float | None]
    answers: list[int]
    """For each member, a row of the graph's `distributions` output."""


class Manifest(_Record):
    """The description of a batchcredal model directory."""

    format_version: Literal[1]
    model_id: str
    """The start of the SHA-256 of every other field, so that an edit by hand is noticed."""
    estimator: str
    """The class of the estimator that was exported."""
    members: Annotated[int, Field(ge=1, le=MOST_MEMBERS)]
    features: Annotated[list[Feature], Field(min_length=1)]
    """In the order of the graph's input."""
    class_type: ClassType
    classes: Annotated[list[ClassValue], Field(min_length=1, max_length=MOST_CLASSES)]
    """In the order of every list of probabilities."""
    checksums: dict[str, str]
    """The SHA-256 of each file."""
    probes: Annotated[list[Probe], Field(min_length=1)]

    @model_validator(mode="after")
    def _covers_the_graph(self) -> Self:
        if GRAPH_FILE not in self.checksums:
            raise ValueError(f"no checksum for {GRAPH_FILE}")
        return self

    def content_id(self) -> str:
        # Fields at their defaults are left out, so that a field added later keeps every id as it is.
        fields = self.model_dump(exclude={"model_id"}, exclude_defaults=True)
        return checksum(json.dumps(fields, sort_keys=True).encode())[:16]


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def damaged(directory: Path, cause: str) -> ModelError:
    return ModelError(f"The model in {directory} is damaged: {cause}. Restore it, or export it again.")


def read_manifest(directory: Path) -> Manifest:
    if not (directory / MANIFEST_FILE).is_file():
        raise ModelError(
            f"{directory} is not a model directory: there is no {MANIFEST_FILE} in it. "
            "Check the path, or make one with `batchcredal export` or `batchcredal train`."
        )
    try:
        fields = json.loads((directory / MANIFEST_FILE).read_bytes())
    except (OSError, ValueError) as error:
        raise damaged(directory, f"{MANIFEST_FILE} cannot be read ({error})") from error
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ModelError(
            f"The model in {directory} has format {version}, and this batchcredal reads up to {FORMAT_VERSION}. "
            "Upgrade batchcredal."
        )
    try:
        manifest = Manifest.model_validate(fields)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise damaged(directory, f'{MANIFEST_FILE} is wrong at "{place}" ({problem["msg"]})') from None
    if manifest.model_id != manifest.content_id():
        raise damaged(directory, f"{MANIFEST_FILE} was changed after the export")
    return manifest
