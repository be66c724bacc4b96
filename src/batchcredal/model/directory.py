"""Reads and writes a model directory, which holds ONNX graphs and their manifest."""

import re
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic_core import from_json

from batchcredal.errors import ModelError, UsageError
from batchcredal.model.classes import Classes
from batchcredal.model.ensemble import Ensemble, OnnxEnsemble, digests
from batchcredal.model.features import Binder
from batchcredal.model.manifest import GRAPH_NAME, MANIFEST_FILE, Feature, Manifest, checksum, damaged, read_manifest
from batchcredal.storage.atomic import flush, written_aside
from batchcredal.storage.paths import AnyPath, for_each
from batchcredal.storage.s3.path import S3Path
from batchcredal.vocabulary import TreeEngine

# How far a probe's digest may be from the stored one. Networks in float32 differ in their last digits from one
# processor to another.
_PROBE_TOLERANCE = 1e-4

ONE_MEMBER = "The model has one member, so its credal set is a point, and shows no doubt. Use the conformal sets."


@dataclass(frozen=True)
class Model:
    """A model that is loaded and ready to score."""

    model_id: str
    features: list[Feature]
    classes: Classes
    member_count: int
    ensemble: Ensemble
    column_count: int = 0  # how many columns the members see, after preprocessing

    @cached_property
    def binder(self) -> Binder:
        return Binder(self.features, self.ensemble.input_type)

    @property
    def tree_engine(self) -> str | None:
        """The engine that is running the model's trees now, or None if it has no trees."""
        return None if self.ensemble.trees is None else self.ensemble.trees.in_use

    def expect(self, rows: int | None) -> None:
        """Say how many rows are coming, so that the model can judge whether to load the compiled walk."""
        if self.ensemble.trees is not None and rows is not None:
            self.ensemble.trees.expect(rows)


@dataclass(frozen=True)
class ModelFiles:
    """A model directory in memory, which can be sent to another process."""

    directory: AnyPath | str  # for messages
    manifest: Manifest
    graphs: dict[str, bytes]


def read_model(directory: AnyPath) -> ModelFiles:
    """Read a model's files into memory, and verify their checksums."""
    manifest = read_manifest(directory)

    def read(name: str) -> tuple[str, bytes]:
        try:
            content = (directory / name).read_bytes()
        except OSError as error:
            raise damaged(directory, f"{name} cannot be read ({error.strerror})") from error
        if checksum(content) != manifest.checksums[name]:
            raise damaged(directory, f"{name} does not match its checksum")
        return name, content

    return ModelFiles(directory, manifest, dict(for_each(read, list(manifest.checksums), directory)))


def load_model(directory: AnyPath, trees: TreeEngine = "auto") -> Model:
    return start_model(read_model(directory), trees)


def start_model(stored: ModelFiles, trees: TreeEngine) -> Model:
    """Load a model's graphs into onnxruntime, and check that they give the answers recorded at export."""
    directory = stored.directory
    manifest = stored.manifest
    files = stored.graphs
    ensemble = OnnxEnsemble(files.get(manifest.preprocessing or ""), [files[name] for name in manifest.graphs], trees)
    rows = np.array([probe.features for probe in manifest.probes], dtype=np.float64)
    if not np.allclose(digests(ensemble, rows), [probe.digests for probe in manifest.probes], 0, _PROBE_TOLERANCE):
        raise ModelError(
            f"The model in {directory} no longer gives the answers that were verified at its export. "
            "This release of onnxruntime computes it differently: install another one."
        )
    classes = Classes(manifest.classes)
    return Model(manifest.model_id, manifest.features, classes, manifest.members, ensemble, ensemble.column_count)


def check_destination(directory: AnyPath) -> None:
    """Refuse a folder in which an export would overwrite anything but an earlier export.

    On S3 even an earlier export is refused, because a failed upload would leave neither model whole.
    """
    if isinstance(directory, S3Path):
        if (directory / MANIFEST_FILE).exists() or directory.glob("*.onnx"):
            raise UsageError(f"{directory} already holds a model, or a part of one. Give each model a new folder.")
        return
    if directory.exists() and not directory.is_dir():
        raise UsageError(f"{directory} is a file. Give a folder for the model.")
    manifest = directory / MANIFEST_FILE
    exported = _exported_graphs(manifest)
    foreign = [manifest] if exported is None else [f for f in _graph_files(directory) if f.name not in exported]
    if foreign:
        raise UsageError(
            f"{directory} holds a {foreign[0].name} that is not from an earlier export. Give another folder."
        )


def _exported_graphs(manifest: Path) -> set[str] | None:
    """Return the names of the graphs that an earlier export's manifest lists, or None if it is another program's file.

    This asks less than `read_manifest` does, since exporting again is the remedy for an edited or truncated manifest.
    """
    if not manifest.exists() or manifest.stat().st_size == 0:
        return set()
    try:
        fields = from_json(manifest.read_text(encoding="utf-8-sig"), allow_partial=True)
    except ValueError:
        return None
    match fields:
        case {"format_version": _, "model_id": _, "checksums": dict(checksums)}:
            return set(checksums)
    return None


def save_model(directory: AnyPath, manifest: Manifest, graphs: Mapping[str, bytes]) -> None:
    """Write a model directory. All local files are written aside first, so a failed write spoils no earlier model."""
    files = {**graphs, MANIFEST_FILE: manifest.model_dump_json().encode()}
    if isinstance(directory, S3Path):
        for name, content in files.items():
            if directory.bucket.put((directory / name).key, content, over=None) is None:
                raise UsageError(f"Another export is writing to {directory}. Give each model a new folder.")
        return
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory, prefix=".export-") as aside, ExitStack() as renames:
        # The stack unwinds in reverse order, so the manifest is the last file to be renamed.
        for name, content in reversed(files.items()):
            renames.enter_context(written_aside(directory / name, Path(aside, name))).write_bytes(content)
        # A full disk may show only in a flush, so every draft is flushed before the earlier model is touched.
        flush(*Path(aside).iterdir())
        for file in _graph_files(directory):
            file.unlink()


def _graph_files(directory: Path) -> list[Path]:
    return [file for file in directory.glob("*.onnx") if re.fullmatch(GRAPH_NAME, file.name)]
