"""Checks a conversion against the original model, and only then gives it a manifest."""

import numpy as np

from batchcredal.decide.grid import Floats
from batchcredal.errors import ModelError
from batchcredal.export import probes
from batchcredal.export.conversion import Conversion, check_some_row_is_accepted
from batchcredal.export.parity import check_parity
from batchcredal.model.directory import ModelFiles
from batchcredal.model.ensemble import OnnxEnsemble, digests
from batchcredal.model.manifest import FORMAT_VERSION, Manifest, Probe, checksum


def verified(conversion: Conversion) -> ModelFiles:
    check_some_row_is_accepted(conversion.sample)
    ensemble = OnnxEnsemble(conversion.preprocessing, conversion.graphs)
    storable, trying = conversion.probes(np.asarray(conversion.sample.matrix, dtype=np.float64))
    check_parity(conversion, ensemble, np.concatenate([storable, trying]))
    stored = _to_store(conversion.as_input(storable), ensemble)

    count = len(conversion.graphs)
    names = ["model.onnx"] if count == 1 else [f"members-{number}.onnx" for number in range(1, count + 1)]
    files = dict(zip(names, conversion.graphs, strict=True))
    if conversion.preprocessing:
        files["preprocessing.onnx"] = conversion.preprocessing
    if not len(stored) or not np.isfinite(answers := digests(ensemble, stored)).all():
        raise ModelError("The model gives NaN for rows much like the sample's. Check that the sample is typical.")
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        model_id="",
        estimator=conversion.source,
        members=len(conversion.member_names),
        features=conversion.features,
        class_type=conversion.classes.type,
        classes=conversion.classes.values,
        preprocessing="preprocessing.onnx" if conversion.preprocessing else None,
        graphs=names,
        checksums={name: checksum(content) for name, content in files.items()},
        probes=[
            Probe(features=[None if np.isnan(value) else value for value in row], digests=own)
            for row, own in zip(stored.tolist(), answers.round(6).tolist(), strict=True)
        ],
    )
    return ModelFiles("memory", manifest.model_copy(update={"model_id": manifest.content_id()}), files)


def _to_store(rows: Floats, ensemble: OnnxEnsemble) -> Floats:
    """Pick a few rows for the manifest, evenly from among those for which every step has a result."""
    rows = np.delete(rows, list(ensemble.run(rows).faults), axis=0)
    count = min(len(rows), probes.stored_count(rows.shape[1]))
    return rows[np.linspace(0, len(rows) - 1, count).astype(np.intp)]
