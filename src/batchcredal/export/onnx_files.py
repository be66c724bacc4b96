"""Convert ONNX files that other tools wrote. A file holds one member, or several along an axis of its output."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
from scipy.special import expit, softmax

from batchcredal.columns import find_columns, is_list
from batchcredal.decide.grid import Floats, normalised
from batchcredal.errors import ModelError, UsageError, listed
from batchcredal.export import probes
from batchcredal.export.conversion import Conversion
from batchcredal.export.graphs.foreign import Reading, wrapped
from batchcredal.export.nodes.builder import check_fits_a_file, serialized
from batchcredal.model.classes import Classes
from batchcredal.model.features import Binder
from batchcredal.model.graph import Graph
from batchcredal.model.manifest import ClassValue, Feature, check_size

_FLOAT_TYPES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
# This many of the sample's rows are run through each file, to see what its output means.
_TRIAL_ROWS = 64


def convert_onnx(
    paths: Sequence[Path],
    sample: pa.Table,
    classes: Sequence[ClassValue] | None,
    columns: Sequence[str] | None,
    logits: bool,
    output: str | None,
) -> Conversion:
    if not paths:
        raise UsageError("Give at least one ONNX file.")
    names = find_columns(columns, sample.column_names, "the sample", "the graph") if columns else sample.column_names
    features = [_feature(name, sample[name]) for name in names]
    trial = Binder(features, np.float64).bind(sample.slice(0, _TRIAL_ROWS), "the sample").matrix.astype(np.float64)
    if not len(trial):
        raise UsageError(
            "The sample's first rows hold no numbers that the graph could take. Name its columns with --feature."
        )
    files = [_File(path, output, features) for path in paths]
    if len(features) == 1 and len(shape := files[0].row_shape) > 1:
        features = [features[0].model_copy(update={"shape": shape})]
    if not (classes := classes or files[0].zipmap_classes):
        raise UsageError(f"{paths[0]} does not name its classes. Give them in the order of its output, with --classes.")
    known = Classes(classes)
    readings = [file.reading(trial, known, logits) for file in files]
    check_size(sum(reading.member_count for reading in readings), len(known))
    pairs = list(zip(files, readings, strict=True))

    def original(rows: Floats) -> Iterator[Floats]:
        for file, reading in pairs:
            yield from file.probabilities(rows, reading).transpose(1, 0, 2)

    def made_up(rows: Floats) -> tuple[Floats, Floats]:
        rng = np.random.default_rng(0)
        width = rows.shape[1]
        return probes.scattered(features, rows, probes.stored_count(width), rng), rows[:0]

    member_names = [f"of {file.path.name}" for file, reading in pairs for _ in range(reading.member_count)]
    bound = Binder(features, np.float64).bind(sample, "the sample")
    return Conversion(
        "ONNX",
        features,
        known,
        member_names,
        None,
        [file.wrap(reading, trial) for file, reading in pairs],
        original,
        bound,
        lambda positions: original(np.asarray(bound.matrix[positions], dtype=np.float64)),
        np.arange(len(bound.accepted)),
        made_up,
    )


def _feature(name: str, column: pa.ChunkedArray) -> Feature:
    if not is_list(column.type):
        return Feature(name=name, type="number", nullable=False)
    first = column.drop_null().slice(0, 1).combine_chunks()
    return Feature(name=name, type="array", nullable=False, size=max(1, len(first.flatten(recursive=True))))


class _File:
    """One of the user's ONNX files, with the output that holds its probabilities or logits."""

    def __init__(self, path: Path, output: str | None, features: Sequence[Feature]) -> None:
        self.path = path
        try:
            check_fits_a_file(path.stat().st_size)
            self._model = onnx.load(path, format="protobuf")
        except ModelError:
            raise
        except Exception as error:  # protobuf's errors share no narrower base with the rest
            raise ModelError(f"Cannot load {path} as ONNX: {error}") from error
        self._graph = Graph(serialized(self._model))
        self._width = sum(feature.size for feature in features)
        self.row_shape = self._graph.input_shape[1:]
        if not all(isinstance(axis, int) for axis in self.row_shape):
            self.row_shape = [self._width]
        if math.prod(self.row_shape) != self._width:
            raise UsageError(
                f"{path} takes {math.prod(self.row_shape)} numbers a row, but the columns "
                f"{listed(feature.name for feature in features)} give {self._width}. Name its columns with --feature."
            )
        self._output = output or self._only_output()
        if self._output not in self._graph.outputs:
            raise UsageError(f'{path} has no output "{output}". Its outputs are {listed(self._graph.outputs)}.')
        self._tensor = self._output
        self.zipmap_classes = list[ClassValue]()  # the classes that a ZipMap names, if the output is one
        for node in self._model.graph.node:
            if node.op_type == "ZipMap" and node.output[0] == self._output:
                zipmap_classes = onnx.helper.get_attribute_value(node.attribute[0])
                self._tensor = node.input[0]
                self.zipmap_classes = [v.decode() if isinstance(v, bytes) else v for v in zipmap_classes]

    def reading(self, trial: Floats, classes: Classes, logits: bool) -> Reading:
        """Run the trial rows to find how the output is laid out, and check it against `classes` and `logits`.

        The axis of rows is told from the axis of members by running one row and then two, to see which axis grows.
        """
        one, two = (self._run(np.resize(trial, (count, self._width))).shape for count in (1, 2))
        is_fixed = self._graph.input_shape[0] == 1
        members_first = len(one) == 3 and (one[0] > 1 if is_fixed else one[0] == two[0])
        own_count = one[-1] if len(one) > 1 else 1
        positions = (
            classes.named([str(key) for key in self.zipmap_classes], f"{self.path}")
            if self.zipmap_classes
            else range(len(classes))
        )
        if len(one) > 3 or (own_count != len(positions) and (own_count, len(positions)) != (1, 2)):
            raise UsageError(
                f"{self.path} gives the shape {list(one)} for a row, which does not fit {len(classes)} classes."
            )
        reading = Reading(
            self._width,
            range(self._width),
            len(classes),
            positions,
            self._tensor,
            math.prod(one) // own_count,
            members_first,
            own_count < len(positions),
        )
        _, is_valid = normalised(self.probabilities(trial, reading))
        if is_valid.all() == logits:
            seen, remedy = ("probabilities already", "Leave out") if logits else ("no probabilities", "For logits, add")
            raise ModelError(f"{self.path} gives {seen}. {remedy} --logits.")
        return replace(reading, logits=logits)

    def probabilities(self, rows: Floats, reading: Reading) -> Floats:
        """Return the unchanged file's probabilities, [rows, members, classes], as the parity check's reference."""
        batches = rows[:, None] if self._graph.input_shape[0] == 1 else [rows]
        outputs = [self._run(batch).swapaxes(0, 1) if reading.members_first else self._run(batch) for batch in batches]
        values = np.concatenate(outputs).reshape(len(rows), reading.member_count, -1)
        if reading.second_class_only:
            second = expit(values) if reading.logits else values
            values = np.concatenate([1 - second, second], axis=2)
        elif reading.logits:
            values = softmax(values, axis=2)
        return np.asarray(values @ np.eye(reading.class_count)[list(reading.positions)])

    def wrap(self, reading: Reading, trial: Floats) -> bytes:
        """Return the graph with a model directory's input and output, after checking that it takes several rows."""
        content = wrapped(self._model, reading)
        graph = Graph(content)
        try:
            takes_batches = len(graph.run(graph.outputs[0], np.resize(trial, (3, self._width)))) == 3
        except ModelError:
            takes_batches = False
        if not takes_batches:
            raise self._fixed_rows()
        return content

    def _fixed_rows(self) -> ModelError:
        return ModelError(f"{self.path} takes a fixed number of rows. Export it again with a dynamic first axis.")

    def _only_output(self) -> str:
        outputs = self._model.graph.output
        names = [
            o.name for o in outputs if o.type.HasField("sequence_type") or o.type.tensor_type.elem_type in _FLOAT_TYPES
        ]
        if len(names) != 1:
            raise UsageError(
                f"{self.path} has the outputs {listed(self._graph.outputs)}. Choose one with --graph-output."
            )
        return str(names[0])

    def _run(self, rows: Floats) -> Floats:
        if isinstance(fixed := self._graph.input_shape[0], int) and fixed != len(rows):
            if fixed > 1:
                raise self._fixed_rows()
            rows = rows[:1]
        values = self._graph.run(self._output, rows.reshape(-1, *self.row_shape))
        return np.array(
            [[row[key] for key in self.zipmap_classes] for row in values] if self.zipmap_classes else values,
            dtype=float,
        )
