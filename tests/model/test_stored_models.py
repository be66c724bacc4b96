"""Models of every format load, and give their originals' answers. tests/fixtures/models/write.py makes an archive."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from batchcredal.model.directory import load_model
from batchcredal.model.given import model_of_columns
from batchcredal.model.manifest import FORMAT_VERSION
from batchcredal.scorer.inference import infer


@pytest.mark.parametrize("engine", ["onnxruntime", pytest.param("compiled", marks=pytest.mark.slow)])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_model_gives_its_originals_probabilities(tmp_path, version, engine):
    shutil.unpack_archive(Path(__file__).parents[1] / f"fixtures/models/format-{version}.zip", tmp_path)
    expected = {file.stem: np.load(file) for file in tmp_path.glob("*.npy")}
    assert "forest" in expected
    for name, probabilities in expected.items():
        model = load_model(tmp_path / name, engine)
        (block,) = infer(model, pq.read_table(tmp_path / "rows.parquet"), "the rows").blocks()
        np.testing.assert_allclose(block.members.mean, probabilities, rtol=0, atol=1e-5)
        assert model.tree_engine in (engine, None)


def test_the_id_of_probabilities_in_the_table_is_the_one_that_stores_have_recorded():
    assert model_of_columns(["a", ["b", "c"]], ["no", "yes"], 1).model_id == "48eea23759e70760"
