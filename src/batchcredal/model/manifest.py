"""manifest.json: what a model takes and gives. schemas/manifest.schema.json is generated from it."""

import hashlib
import json
from typing import Annotated, Literal, Self

import pydantic
from pydantic import BaseModel, ConfigDict, Field, model_validator

from batchcredal.errors import ModelError
from batchcredal.storage.paths import AnyPath

FORMAT_VERSION = 2
MANIFEST_FILE = "manifest.json"
GRAPH_NAME = r"(preprocessing|model|members-[0-9]+)\.onnx"
# The store has 16 bits for a count of members, and 15 for a class's position.
MOST_MEMBERS = 10_000
MOST_CLASSES = 10_000
MOST_PROBABILITIES = 1_000_000  # members times classes

ClassValue = bool | int | float | str
ClassType = Literal["boolean", "integer", "float", "string"]


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Analysis(_Record):
    """How a text is cut into terms. All but the last field are the settings of scikit-learn's CountVectorizer."""

    analyzer: Literal["word", "char", "char_wb"]
    lowercase: bool
    strip_accents: Literal["ascii", "unicode"] | None
    token_pattern: str | None
    stop_words: tuple[str, ...] | None
    ngram_range: tuple[int, int]
    fill: str | None
    """The text that stands in for a missing one."""


class Vocabulary(_Record):
    analysis: Analysis
    terms: list[str]


class Feature(_Record):
    name: str
    type: Literal["number", "category", "array", "text"]
    """A number is given as it is, and NaN where missing. An array gives `size` numbers. A category is given as its
    position in `categories`, from 0; a missing one as one more than the last, and an unknown one as two more. A text
    gives the count of each term of each of `vocabularies`."""
    nullable: bool
    """Whether the model takes a missing value here."""
    size: Annotated[int, Field(ge=1)] = 1
    categories: list[ClassValue] = []
    takes_unknown: bool = False
    float32: bool = False
    """Whether its numbers are rounded to float32 first, as the model knew them."""
    shape: list[int] = []
    """The axes of an array, which a nested list must have."""
    # The id of a [members] model is a hash of its features' repr, so fields that it never sets stay out of that.
    is_hashed: bool = Field(False, repr=False)
    """Whether an unknown category is given as its usual code, plus 1, plus CatBoost's hash of it."""
    vocabularies: list[Vocabulary] = Field([], repr=False)
    takes_second_class: bool = Field(False, repr=False)
    """Whether one number may stand for this array of two probabilities, as the second of them."""

    @property
    def has_numbers_as_categories(self) -> bool:
        return bool(self.categories) and not any(isinstance(category, str) for category in self.categories)


class Probe(_Record):
    """A made-up row with its verified answer, replayed whenever the model loads."""

    features: list[float | None]
    digests: list[float]
    """For each member, the sum of each probability times the cosine of its class's position, from 0."""


class Manifest(_Record):
    """The description of a batchcredal model directory."""

    format_version: Literal[1, 2]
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
    preprocessing: str | None = None
    """The graph that turns the features into the columns that the other graphs take, if they need one."""
    graphs: Annotated[list[str], Field(min_length=1)]
    """The graphs that give the members, in order."""
    checksums: dict[Annotated[str, Field(pattern=f"^{GRAPH_NAME}$")], str]
    """The SHA-256 of each file."""
    probes: Annotated[list[Probe], Field(min_length=1)]

    @model_validator(mode="after")
    def _covers_every_graph(self) -> Self:
        if {*self.graphs, self.preprocessing} - {None} != set(self.checksums):
            raise ValueError("the checksums are not those of the graphs")
        return self

    def content_id(self) -> str:
        """Compute what `model_id` must be, from all the other fields."""
        # Fields at their defaults are left out, so that a field added later keeps every id as it is.
        fields = self.model_dump(exclude={"model_id"}, exclude_defaults=True)
        return checksum(json.dumps(fields, sort_keys=True).encode())[:16]


def check_size(member_count: int, class_count: int) -> None:
    if member_count > MOST_MEMBERS or class_count > MOST_CLASSES or member_count * class_count > MOST_PROBABILITIES:
        raise ModelError(
            f"The model has {member_count:,} members and {class_count:,} classes. The limits are {MOST_MEMBERS:,} and "
            f"{MOST_CLASSES:,}, and {MOST_PROBABILITIES:,} for their product. Use a smaller one."
        )


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def damaged(directory: AnyPath, cause: str) -> ModelError:
    return ModelError(f"The model in {directory} is damaged: {cause}. Restore it, or export it again.")


def read_manifest(directory: AnyPath) -> Manifest:
    """Read a model's manifest. Refuse one that is missing, damaged, edited or of a newer format."""
    if not (directory / MANIFEST_FILE).is_file():
        raise ModelError(
            f"{directory} is not a model directory: there is no {MANIFEST_FILE} in it. "
            "Check the path, or make one with `batchcredal export` or `batchcredal train`."
        )
    try:
        fields = json.loads((directory / MANIFEST_FILE).read_bytes())
    except (OSError, UnicodeError, json.JSONDecodeError) as error:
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
        field = ".".join(map(str, problem["loc"]))
        raise damaged(directory, f'{MANIFEST_FILE} is wrong at "{field}" ({problem["msg"]})') from None
    if manifest.model_id != manifest.content_id():
        raise damaged(directory, f"{MANIFEST_FILE} was changed after the export")
    return manifest
