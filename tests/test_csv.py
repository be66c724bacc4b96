"""CSV files as people save them give the clean file's result, or a refusal that names the cause."""

import gzip
import logging
import tomllib
from pathlib import Path

import joblib
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal
from projects import FEATURES, command

from batchcredal.errors import DataError, UsageError
from batchcredal.job.settings import Csv, Location, Runtime, Source
from batchcredal.warehouse.engine import start_engine
from batchcredal.warehouse.sources import open_table
from batchcredal.workflows.reading import location_of, read_table

CLEAN = "id,x,town\n1,1.5,Köln\n2,,Bonn\n3,-2,\n"
ROWS = [(1, "1.5", "Köln"), (2, None, "Bonn"), (3, "-2", None)]
SEMICOLONS = CLEAN.replace(",", ";")
MANY = "id,x,town\n" + "".join(f"{row},{row},Bad Godesberg\n" for row in range(60_000))  # several blocks


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(content, name="rows.csv"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def scored(path, keep=("town",), **csv):
    """The key, the feature "x" and the kept columns of each row, as they would reach the scorer."""
    source = Source(path=path, key=["id"], keep=list(keep), csv=Csv(**csv) if csv else None)
    with start_engine(Runtime(threads=1)) as engine, open_table(source, Path(), engine) as table:
        features, carried = table.find(["x"], "the model"), table.find(["id", *keep], "the job")
        return [
            row
            for chunk in table.select(features, carried, ["x"]).chunks(10_000)
            for key, *kept in [chunk.carried.to_pydict().values()]
            for row in zip(key, chunk.features["x"].to_pylist(), *kept, strict=True)
        ]


def column_to_train_on(values, **csv):
    save("id;x\n" + "".join(f"{row};{value}\n" for row, value in enumerate(values)))
    return read_table(Location(path="rows.csv", csv=Csv(delimiter=";", **csv)))["x"]


SAVED = {
    "clean": (CLEAN, {}),
    "BOM": ("\ufeff" + CLEAN.replace("id", '"id"'), {}),
    "CRLF": (CLEAN.replace("\n", "\r\n"), {}),
    "CR": (CLEAN.replace("\n", "\r"), {}),
    "mixed line ends": (CLEAN.replace("\n", "\r\n", 2), {}),
    "no last line end": (CLEAN.rstrip(), {}),
    "blank lines": ("\n\n" + CLEAN.replace("\n", "\n\n  \n"), {}),
    "blank lines with CRLF": ("\r\n\r\n" + CLEAN.replace("\n", "\r\n\r\n"), {}),
    "only delimiters": (",,\n" + CLEAN + ",,\n,\n , ,,,\n", {}),
    "spaces around names": (CLEAN.replace("id,x,town", " id , x,town\xa0"), {}),
    "spaces around numbers": (CLEAN.replace("1.5", " 1.5 ").replace("2,,", "2, ,"), {}),
    "a space after each delimiter": (CLEAN.replace(",", ", "), {}),
    "a space after most delimiters": ('id, x, town,"a,b"\n1, 1.5, Köln,\n2,,"Bonn",\n3, -2, ,\n', {}),
    "quoted": ('"id","x","town"\n"1","1.5","Köln"\n"2","","Bonn"\n"3","-2",""\n', {}),
    "an empty last column": (CLEAN.replace("\n", ",\n"), {}),
    "row labels": (",id,x,town\n0,1,1.5,Köln\n1,2,,Bonn\n2,3,-2,\n", {}),
    "semicolons": (SEMICOLONS, {"delimiter": ";"}),
    "decimal commas": (SEMICOLONS.replace(".", ","), {"delimiter": ";", "decimal": ","}),
    "quoted decimal commas": (CLEAN.replace("1.5", '"1,5"'), {"decimal": ","}),
    "title": ('The "big,,\n\n' + CLEAN, {"skip_rows": 1}),
    "sep line": ("sep=;\n" + SEMICOLONS, {"skip_rows": 1, "delimiter": ";"}),
    "cp1252": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
}


@pytest.mark.parametrize(("content", "settings"), SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_gives_the_clean_rows(content, settings):
    assert scored(save(content), **settings) == ROWS


REFUSED = {
    "an extra field in the last row": (CLEAN + "4,1,Ulm,9\n", "4 fields in line 5 .*4,1,Ulm,9.* but 3"),
    "a short row": (CLEAN.replace("2,,Bonn", "\n2,Bonn"), "2 fields in line 4 .*2,Bonn"),
    "a late short row": (MANY + "1,2\n" + "3,4,Ulm\n", "2 fields in line 60,002"),
    "a short row below a line break": ('id,x,town\n1,2,"a\nb"\n2,3\n', "2 fields in line 4"),
    "a footer": (CLEAN + "3 rows\n", "line 5 .*3 rows.*footer"),
    "a padded footer": (CLEAN + "\nExported today,,\n,,\n", "footer, in line 6"),
    "totals": (CLEAN + "Total,-0.5,\n", "footer, in line 5"),
    "a title": ("Title\n\n" + CLEAN, r"header is line 3, set csv.skip_rows = 2 \(--skip-rows 2\)\.$"),
    "a padded title": ("Title,,\n" + CLEAN, "csv.skip_rows = 1"),
    "a title in the last field": (",Title\nid,x\n1,2\n", "csv.skip_rows = 1"),
    "a sep line": ("sep=;\n" + SEMICOLONS, 'csv.delimiter = ";".* and csv.skip_rows = 1'),
    "semicolons": (SEMICOLONS, 'csv.delimiter = ";"'),
    "quotes and semicolons": ('"id";"x";"town"\n1;2;"Ulm"\n', 'csv.delimiter = ";"'),
    "tabs": (CLEAN.replace(",", "\t"), r'csv.delimiter = "\\t"'),
    "decimal commas that split": ("id,x,town\n1,1,5,Ulm\n2,2,5,Bonn\n", 'line 2 .*csv.decimal = ","'),
    "decimal commas in quotes": (CLEAN.replace("1.5", '"1,5"'), '"x" holds "1,5" in line 2 .*csv.decimal = ","'),
    "an open quote": (CLEAN.replace("Köln", '"Köln'), "quote in line 2"),
    "an open quote in mid-row": (CLEAN.replace("1.5", '"1.5'), "quote in line 2"),
    "an open quote above a quoted field": (CLEAN.replace("Köln", '"Köln').replace("Bonn", '"Bonn"'), "quote in line 2"),
    "an open quote in a long file": (MANY.replace("Bad", '"Bad', 1), "quote in line 2"),
    "a space before a quote": (CLEAN.replace(",", ", ").replace("Bonn", '"Bonn"'), "opening quote in line 3"),
    "a column without a name": ("id,x,town,\n1,2,Ulm,9\n", "no name in its header for field 4 of line 2"),
    "two files in one": (CLEAN + CLEAN, "repeats its header in line 5"),
    "one name twice": ("id,x,town,x\n1,2,Ulm,3\n", '"x", "x"'),
    "cp1252": (CLEAN.encode("cp1252"), "line 2 has the byte 0xf6.*csv.encoding"),
    "late cp1252": ((MANY + "1,2,Köln\n").encode("cp1252"), "line 60,002 has the byte 0xf6"),
    "utf-16": (CLEAN.encode("utf-16"), "line 1 has the byte 0xff.*utf-16"),
    "nothing": ("", "is empty"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_a_file_that_cannot_be_read_as_it_stands_is_refused_with_the_cause(content, message):
    with pytest.raises(DataError, match=f"(?=.*rows.csv).*{message}"):
        scored(save(content))


def test_a_row_that_starts_with_a_hash_is_a_row():
    assert scored(save("id,x,town\n#1,1,Ulm\n2,2,Bonn\n")) == [("#1", "1", "Ulm"), ("2", "2", "Bonn")]


def test_a_quoted_field_keeps_its_delimiters_quotes_and_line_breaks():
    assert scored(save('id,x,town\n1,1,"a, ""b""\n\nc"\n2,2,NA\n')) == [(1, "1", 'a, "b"\n\nc'), (2, "2", "NA")]


def test_spaces_in_text_are_kept_where_the_header_has_none():
    assert scored(save("id,x,town\n1,1, Ulm \n")) == [(1, "1", " Ulm ")]


def test_late_values_are_not_forced_into_the_type_of_the_early_ones():
    rows = scored(save(MANY + "007,1.6,Ulm\n"))
    assert (len(rows), rows[7], rows[-1]) == (60_001, ("7", "7", "Bad Godesberg"), ("007", "1.6", "Ulm"))
    assert read_table(Location(path="rows.csv"), exclude=["id"])["x"][-2:].to_pylist() == [59_999, 1.6]


@pytest.mark.parametrize("key", ["007", "+7", "7.0", "-0", "1e3", "1_000", str(2**63)])
def test_a_key_stays_text_unless_every_value_round_trips(key):
    assert [row[0] for row in scored(save(f"id,x,town\n{key},1,Ulm\n5,1,Ulm\n"))] == [key, "5"]


def test_a_kept_feature_is_text_for_the_model_and_an_integer_in_the_results():
    assert scored(save(f"id,x\n{-(2**63)},4\n"), keep=["x"]) == [(-(2**63), "4", 4)]


def test_a_point_among_decimal_commas_does_not_parse():
    rows = scored(save("id;x;town\n1;1,5;2,5\n2;1.234;1.5\n"), delimiter=";", decimal=",")
    assert rows == [(1, "1.5", "2,5"), (2, "1.234 (the decimal mark is a comma)", "1.5")]


def test_skipped_lines_are_counted_aloud(caplog):
    with caplog.at_level(logging.INFO, "batchcredal"):
        scored(save(CLEAN + ",,\n\n,\n"))
    assert "are not rows: 3." in caplog.text


@pytest.mark.parametrize("name", ["ROWS.CSV", "rows.tsv", "rows.csv.gz", "rows.TSV.GZ", "it's [a].csv"])
def test_the_name_says_how_a_file_is_written(name):
    content = (CLEAN.replace(",", "\t") if "tsv" in name.lower() else CLEAN).encode()
    assert scored(save(gzip.compress(content) if name.lower().endswith("gz") else content, name)) == ROWS


def test_settings_make_any_file_csv_and_leave_tsv_its_tab():
    assert scored(save(CLEAN, "rows.txt"), skip_rows=0) == ROWS
    assert scored(save(CLEAN.replace(",", "\t"), "rows.tsv"), skip_rows=0) == ROWS


def test_a_cut_off_gzip_file_is_refused():
    with pytest.raises(DataError, match="not a whole gzip file"):
        scored(save(gzip.compress(MANY.encode())[:-2000], "rows.csv.gz"))


@pytest.mark.parametrize("settings", [{"encoding": "klingon"}, {"encoding": "hex"}, {"delimiter": '"'}])
def test_impossible_settings_are_refused(settings):
    with pytest.raises(UsageError, match=next(iter(settings))):
        scored(save(CLEAN), **settings)


@pytest.mark.parametrize("path", ["parts", "parts/*/*.csv"])
def test_files_are_one_table_by_name_with_the_columns_of_their_folders(path):
    save("id,x\n1,5\n", "parts/day=1/a.csv")
    save("X,id\n6,2\n", "parts/day=2/a.csv")
    save("id,x", "parts/day=3/a.csv")
    assert scored(path, keep=["day"]) == [(1, "5", 1), (2, "6", 2)]


@pytest.mark.parametrize(
    ("name", "message"), [("b.csv", 'parts/b.csv has no column "x"'), ("b.parquet", "and also parts/b.parquet")]
)
def test_a_file_unlike_the_others_is_named(name, message):
    save(CLEAN, "parts/a.csv")
    save("id,town\n4,Ulm\n", f"parts/{name}")
    with pytest.raises(DataError, match=message):
        scored("parts")


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        (["1", "", " -2"], pa.int64(), [1, None, -2]),
        (["1", ".5", "1E3"], pa.float64(), [1, 0.5, 1000]),
        (["TRUE", "false", ""], pa.bool_(), [True, False, None]),
        (["yes", "no"], pa.string(), ["yes", "no"]),
        (["F", "F"], pa.string(), ["F", "F"]),
        (["007", "120"], pa.string(), ["007", "120"]),
        (["NA", "EU"], pa.string(), ["NA", "EU"]),
    ],
)
def test_a_column_to_train_on_has_the_type_of_all_its_values(values, kind, expected):
    column = column_to_train_on(values)
    assert (column.type, column.to_pylist()) == (kind, expected)


@pytest.mark.parametrize(
    ("values", "settings", "message"),
    [
        (["1", "NA", "NA"], {}, '"NA" in line 3 .*leave the field empty'),
        ([*range(30), "l2"], {}, '"l2" in line 32'),
        (["1,5", "2,5"], {}, '"1,5" in line 2 .*--decimal ","'),
        (["1,5", "1.234"], {"decimal": ","}, '"1.234" in line 3'),
        (["$1,200.50", "$3"], {}, "line 2"),
    ],
)
def test_numbers_with_a_flaw_do_not_become_categories(values, settings, message):
    with pytest.raises(DataError, match=message):
        column_to_train_on(values, **settings)


def test_categories_of_which_some_are_numbers_are_announced(caplog):
    assert column_to_train_on(["2", "4", "more"]).to_pylist() == ["2", "4", "more"]
    assert '"more" in line 4 of rows.csv, so it is read as text' in caplog.text


@pytest.mark.parametrize("settings", [{}, {"delimiter": ";", "decimal": ","}])
def test_a_job_on_csv_equals_the_job_on_parquet(project, settings):
    sections = {"source": "customers", "calibration": "holdout", "labels": "outcomes"}
    extras = {"source": {"keep": ["region"]}, "calibration": {}, "labels": {"label": "outcome"}}
    coverage = "SELECT * EXCLUDE (run_id) FROM coverage ORDER BY ALL"
    project.run(**{name: {"path": f"{file}.parquet"} | extras[name] for name, file in sections.items()})
    expected = project.predictions(), project.table(coverage)
    (project.folder / "scores.duckdb").unlink()
    for file in sections.values():
        table = pl.read_parquet(f"{file}.parquet")
        table.write_csv(f"{file}.csv", separator=settings.get("delimiter", ","), decimal_comma=bool(settings))
    project.run(**{name: {"path": f"{file}.csv", "csv": settings} | extras[name] for name, file in sections.items()})
    assert_frame_equal(project.predictions(), expected[0])
    assert_frame_equal(project.table(coverage), expected[1])
    assert not list(project.folder.rglob("*spill*"))


def test_the_fingerprint_follows_the_users_file(project):
    source = {"path": "customers.csv"}
    for rows, runs in [(project.source, 2), (project.source[:50], 1)]:
        rows.write_csv("customers.csv")
        for _ in range(runs):
            project.run(force=True, source=source)
    first, again, changed = project.sql("SELECT input_fingerprint FROM runs ORDER BY run_id")
    assert first == again != changed


def test_a_kept_column_that_is_empty_one_night_takes_the_type_of_the_next(project):
    for night, note in [("1", None), ("2", 7)]:
        project.source.with_columns(note=note).write_csv("customers.csv")
        project.run(night, source={"path": "customers.csv", "keep": ["note"]})
    assert project.sql("SELECT DISTINCT note FROM predictions ORDER BY note") == [(7,), (None,)]


OPTIONS = ["--decimal", ",", "--encoding", "utf-16", "--skip-rows", "1"]


def save_with_every_setting(table):
    return save(("Kunden\n" + table.write_csv(separator="\t", decimal_comma=True)).encode("utf-16"), "rows.tsv")


def test_train_and_export_make_the_same_models_from_csv_as_from_parquet(project):
    joblib.dump(project.forest, "forest.joblib")
    table = project.holdout.select(*FEATURES, "outcome")
    table.write_parquet("rows.parquet")
    for name, data in {"parquet": ["rows.parquet"], "csv": [save_with_every_setting(table), *OPTIONS]}.items():
        trained = command("train", *data, "--label", "outcome", "--trees", 5, "-o", name)
        exported = command("export", "forest.joblib", "--sample", *data, "--exclude", "outcome", "-o", f"{name}/own")
        assert (trained.exit_code, exported.exit_code) == (0, 0), trained.output + exported.output
    for file in ["model/manifest.json", "own/manifest.json"]:
        assert Path("csv", file).read_text() == Path("parquet", file).read_text()


def test_the_starter_job_carries_the_csv_options(project):
    data = save_with_every_setting(project.holdout.drop("region"))
    command("train", data, *OPTIONS, "--label", "outcome", "--key", "customer_id", "--trees", 5, "-o", "out")
    settings = tomllib.loads(Path("out/job.toml").read_text())["source"]["csv"]
    assert settings == {"decimal": ",", "encoding": "utf-16", "skip_rows": 1}
    assert command("run", "out/job.toml").exit_code == 0


def test_csv_options_are_refused_for_a_database():
    with pytest.raises(UsageError, match="takes no CSV settings"):
        read_table(location_of("rows.duckdb", "rows", {"decimal": ","}))


def test_a_column_that_is_all_integers_on_some_nights_only_becomes_text(project, caplog):
    for night, (key, amount) in enumerate([("151", "5"), ("007", "5.5"), ("8 ", "6")]):
        project.source[:1].with_columns(customer_id=pl.lit(key), amount=pl.lit(amount)).write_csv(
            project.folder / "night.csv"
        )
        project.run(str(night), source={"path": "night.csv", "keep": ["amount"]})
    assert project.sql("SELECT customer_id, amount FROM predictions ORDER BY partition_id") == [
        ("151", "5"),
        ("007", "5.5"),
        ("8", "6"),
    ]
    assert "widens from BIGINT to VARCHAR" in caplog.text
    project.run(
        "2", source={"path": "night.csv"}, labels={"path": "outcomes.parquet", "label": "outcome", "timeless": True}
    )
    assert "No label joins" in caplog.text


def test_labels_with_a_decimal_comma_name_their_class(project):
    (project.folder / "rows.csv").write_text("customer_id;a;b;y\n1;0,9;0,1;1,0\n2;0,2;0,8;2,0\n")
    rows = {"path": "rows.csv", "csv": {"delimiter": ";", "decimal": ","}}
    members = {"columns": [["a", "b"]], "classes": [1, 2]}
    (project.folder / "others.csv").write_text("a;b;y\n0,7;0,3;1,0\n0,4;0,6;2,0\n")
    calibration = rows | {"path": "others.csv", "label": "y"}
    project.run(model=None, members=members, source=rows, calibration=calibration, labels=rows | {"label": "y"})
    assert project.sql(
        "SELECT DISTINCT labelled, accuracy FROM coverage WHERE class IS NULL AND slice_column IS NULL"
    ) == [(2, 1)]


def test_text_keys_beside_numbered_labels_get_a_warning(project, caplog):
    project.source.with_columns(pl.col("customer_id").cast(pl.String).str.zfill(4)).write_csv(
        project.folder / "padded.csv"
    )
    project.run(source={"path": "padded.csv"}, labels={"path": "outcomes.parquet", "label": "outcome"})
    assert "007 does not join 7" in caplog.text
