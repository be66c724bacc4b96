"""A source's plain numbers are parsed while it is copied, which must change nothing but the speed."""

import random

import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import batchcredal
from batchcredal.db.instance import start_duckdb
from batchcredal.errors import DataError
from batchcredal.job.locations import Source
from batchcredal.job.settings import Runtime
from batchcredal.model.features import Binder
from batchcredal.model.manifest import Feature
from batchcredal.sources.column_uses import ColumnUses
from batchcredal.sources.csv import quick_reading
from batchcredal.sources.open import reader_for

FEATURES = [Feature(name=name, type="number", nullable=name == "x") for name in "xy"]
PLAIN = ["1", "-2.50", "1e-3", ".5", "7.", "1.234", '"0.25"', " 3 ", "", "0.1000000000000000055511"]
ODD = ["NA", "nan", "inf", "1e39", "true", "word", '"1,5"', '"1.284,02"', "$5", "0x10", "1_0", "+5", " ", '"1\n"']


def read(folder, numbers, kept=()):
    """What the model would get from the folder's files, or the refusal, and whether "x" was parsed in the copy."""
    source = Source(path="*.csv", key=["id"], keep=list(kept))
    uses = ColumnUses(features=FEATURES, numbers=numbers, key=source.key, kept=source.kept)
    try:
        with start_duckdb(Runtime(threads=2)) as db, reader_for(source, folder).open(db, None, uses) as table:
            selection = table.select(table.find(["x", "y"], "it"), table.find(["id", *kept], "it"), ["x", "y"])
            (chunk,) = selection.chunks(10_000)
            bound = Binder(FEATURES, float).bind(chunk.features, "the files")
            rows = repr(bound.matrix.tolist()), bound.rejects.to_pylist(), chunk.carried.to_pylist()
            return rows, table.types["x"].id == "double"
    except DataError as error:
        return str(error), False


@pytest.mark.slow
@pytest.mark.parametrize("odd", [None, *ODD])
@pytest.mark.parametrize("kept", [[], ["y"]], ids=["features", "one is kept"])
def test_parsing_in_the_copy_gives_what_the_text_gives(tmp_path, odd, kept):
    rows = [f"{key},{value},{key}.5\n" for key, value in enumerate(PLAIN)]
    (tmp_path / "a.csv").write_text("".join(["id,x,y\n", *rows, "\n,,\n", "50,1,\n"]))
    (tmp_path / "b.csv").write_text(f"Y,id,x\n{odd or 1},99,2\n")
    parsed, was_parsed = read(tmp_path, ["x", "y"], kept)
    assert parsed == read(tmp_path, [], kept)[0]
    assert was_parsed or odd is not None


@pytest.mark.slow
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("note", ["Köln", '"a, b"', '"two\nlines"', '"left open'])
def test_it_does_not_matter_where_a_file_is_cut_into_blocks(tmp_path, monkeypatch, line_end, note):
    lines = ["id,x,y,note", *(f"{key},{key / 7},1,{note if key == 9 else ''}" for key in range(20))]
    (tmp_path / "a.csv").write_bytes(line_end.join(lines).encode())
    whole = read(tmp_path, [], ["note"])[0]
    for size in random.Random(0).sample(range(12, 300), 4):
        monkeypatch.setattr(quick_reading, "_BLOCK_BYTES", size)
        assert read(tmp_path, ["x", "y"], ["note"])[0] == whole


def test_a_night_that_format_2_fingerprinted_as_text_is_not_scored_again(project):
    rows = pd.DataFrame({"x": [0.0, 1.0] * 20, "y": 0.0})
    forest = RandomForestClassifier(5, random_state=0).fit(rows, [0, 1] * 20)
    batchcredal.export_model(forest, rows, project.folder / "model")
    job = {"source": {"path": "rows.csv", "key": ["id"]}, "calibration": None, "credal": {"discard": 0}}

    def is_skipped(last_value):
        (project.folder / "rows.csv").write_text(f"id,x,y\n1,0.25,3\n2,1.50,{last_value}\n")
        return project.run(**job).skipped

    assert [is_skipped(4), is_skipped(4)] == [False, True]
    as_released = "UPDATE _runs SET rows_automated = NULL, input_fingerprint = 'ea8f870a50daddd2'"
    project.execute(as_released, project.results)
    assert [is_skipped(4), is_skipped(5)] == [True, False]
