"""The model directory: an ONNX graph and its manifest."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from batchcredal.errors import ModelError, UsageError
from batchcredal.model.classes import Classes
from batchcredal.model.graph import Graph
from batchcredal.model.manifest import GRAPH_FILE, MANIFEST_FILE, Manifest, checksum, damaged, read_manifest


@dataclass(frozen=True)
class Model:
    manifest: Manifest
    graph: Graph
    classes: Classes


def load_model(directory: Path) -> Model:
    manifest = read_manifest(directory)
    try:
        content = (directory / GRAPH_FILE).read_bytes()
    except OSError as error:
        raise damaged(directory, f"{GRAPH_FILE} cannot be read ({error.strerror})") from error
    if checksum(content) != manifest.checksums[GRAPH_FILE]:
        raise damaged(directory, f"{GRAPH_FILE} does not match its checksum")
    graph = Graph(content)
    rows = np.array([probe.features for probe in manifest.probes], dtype=np.float32)
    if graph.answers(rows).tolist() != [probe.answers for probe in manifest.probes]:
        raise ModelError(
            f"The model in {directory} no longer gives the answers that were verified at its export. "
            "This release of onnxruntime computes it differently: install another one."
        )
    return Model(manifest, graph, Classes(manifest.classes, manifest.class_type))


def check_destination(directory: Path) -> None:
    """An export may replace an earlier one, and nothing else."""
    if directory.exists() and not directory.is_dir():
        raise UsageError(f"{directory} is a file. Give a folder for the model.")
    taken = [name for name in (GRAPH_FILE, MANIFEST_FILE) if (directory / name).exists()]
    if taken and not (MANIFEST_FILE in taken and b'"model_id"' in (directory / MANIFEST_FILE).read_bytes()):
        raise UsageError(f"{directory} holds a {taken[0]} that is not from an earlier export. Give another folder.")


def save_model(directory: Path, manifest: Manifest, graph: bytes) -> None:
    """Both files are written aside first, so a failed write leaves an earlier model whole."""
    directory.mkdir(parents=True, exist_ok=True)
    files = {GRAPH_FILE: graph, MANIFEST_FILE: manifest.model_dump_json().encode()}
    with tempfile.TemporaryDirectory(dir=directory, prefix=".export-") as aside:
        for name, content in files.items():
            Path(aside, name).write_bytes(content)
        for name in files:
            Path(aside, name).replace(directory / name)
