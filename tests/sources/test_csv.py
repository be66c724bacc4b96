"""CSV files as people save them give the clean file's result, or a refusal that names the cause."""

import gzip
import logging
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest
from csv_files import save

from batchcredal.db.instance import start_duckdb
from batchcredal.errors import DataError, UsageError
from batchcredal.job.locations import Csv, Location, Source
from batchcredal.job.settings import Runtime
from batchcredal.sources.column_uses import ColumnUses
from batchcredal.sources.load import read_table
from batchcredal.sources.open import reader_for

CLEAN = "id,x,town\n1,1.5,Köln\n2,,Bonn\n3,-2,\n"
ROWS = [(1, "1.5", "Köln"), (2, None, "Bonn"), (3, "-2", None)]
SEMICOLONS = CLEAN.replace(",", ";")
MANY = "id,x,town\n" + "".join(f"{row},{row},Bad Godesberg\n" for row in range(60_000))


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scored(path, keep=("town",), **csv):
    """The key, the feature "x" and the kept columns of each row, as they would reach the scorer."""
    source = Source(path=path, key=["id"], keep=list(keep), csv=Csv(**csv) if csv else None)
    with (
        start_duckdb(Runtime(threads=1)) as db,
        reader_for(source, Path()).open(db, None, ColumnUses(key=source.key, kept=source.kept)) as table,
    ):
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
    "semicolons": (SEMICOLONS, {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "bars": (CLEAN.replace(",", "|"), {}),
    "colons": (CLEAN.replace(",", ":"), {"delimiter": ":"}),
    "a quoted header and semicolons": (SEMICOLONS.replace("id;x;town", '"id";"x";"town"'), {}),
    "commas in a name": (SEMICOLONS.replace("\n", ";\n").replace("town;", "town;size, in m, net"), {}),
    "a line break in a name": ('"row\nlabel";id;x;town\n0;1;1.5;Köln\n1;2;;Bonn\n2;3;-2;\n', {}),
    "names in capitals": (CLEAN.replace("id,x,town", "ID,X,Town"), {}),
    "a space before a quote": (CLEAN.replace(",", ", ").replace("Bonn", '"Bonn"'), {}),
    "a trailing delimiter in the rows only": (CLEAN.replace("\n", ",\n").replace("town,", "town"), {}),
    "a trailing delimiter in the header only": (CLEAN.replace("town", "town,"), {}),
    "decimal commas": (SEMICOLONS.replace(".", ","), {}),
    "declared decimal commas": (SEMICOLONS.replace(".", ","), {"delimiter": ";", "decimal": ","}),
    "quoted decimal commas": (CLEAN.replace("1.5", '"1,5"'), {}),
    "a title": ("Towns, by size\n\n" + SEMICOLONS, {}),
    "a padded title": ("Title,,\n,,\n" + CLEAN, {}),
    "a title with an open quote": ('"The big,,\n\n' + CLEAN, {}),
    "a title that is a column's name": ("Town\n" + CLEAN, {}),
    "a skipped line as wide as a row": ("a,b,c\n" + CLEAN, {"skip_rows": 1}),
    "sep line": ("sep=;\n" + SEMICOLONS, {}),
    "sep line with a rare delimiter": ("sep=:\n" + CLEAN.replace(",", ":"), {}),
    "NA as a number": (CLEAN.replace("2,,", "2,NA,"), {}),
    "null_values": ("id,x,town\n1,1.5,Köln\n2,-999,Bonn\n3,-2, it's gone\n", {"null_values": ["-999", "it's gone"]}),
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
    "a padded footer": (CLEAN + "\nExported 2 May,,\n,,\n", "ends with line 6 .*footer"),
    "totals below numbered rows": (CLEAN + "Total,-0.5,\n", "ends with line 5 .*footer"),
    "rows above the header": ("7,1,Ulm\n" + CLEAN, "line 1 above it is as wide as a row.*csv.skip_rows = 1"),
    "no header": ("1,1.5,Köln\n2,,Bonn\n", "no column .*line 1 .*1,1.5,Köln.*Add a header"),
    "no header and only numbers": ("1,1.5,0\n2,3,4\n", "has no header: line 1"),
    "an unusual delimiter": (CLEAN.replace(",", ":"), "id:x:town.*csv.delimiter"),
    "an unusual delimiter and quotes": ('"id" "x" "town"\n1 2 "Ulm"\n', "line 1 .*csv.delimiter"),
    "a row shifted into a trailing field": ("id,x,town\n1,2,Ulm\n2,1,5,\n", "4 fields in line 3"),
    "decimal commas that split": ("id,x,town\n1,1,5,Ulm\n2,2,5,Bonn\n", 'line 2 .*csv.decimal = ","'),
    "decimals or thousands": (SEMICOLONS.replace("1.5", "1,500"), '"x" holds "1,500" in line 2 .*csv.decimal = ","'),
    "an open quote": (CLEAN.replace("Köln", '"Köln'), "quote in line 2"),
    "an open quote in mid-row": (CLEAN.replace("1.5", '"1.5'), "quote in line 2"),
    "an open quote above a quoted field": (CLEAN.replace("Köln", '"Köln').replace("Bonn", '"Bonn"'), "quote in line 2"),
    "an open quote in a long file": (MANY.replace("Bad", '"Bad', 1), "quote in line 2"),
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


def test_a_last_row_named_total_is_a_row_among_named_rows():
    assert scored(save("id,x,town\nShell,1,Ulm\nAral,2,Ulm\nTotal,3,\n"))[-1] == ("Total", "3", None)


@pytest.mark.slow
@pytest.mark.parametrize("length", [200_000, 9_000_000])  # beyond Python's usual limit, and beyond a block of Arrow
@pytest.mark.parametrize("row", [0, 1])
def test_a_long_field_is_read_whole(length, row):
    towns = ["Ulm", "Ulm"]
    towns[row] = 'a "b",\n' * (length // 7)
    pl.DataFrame({"id": [1, 2], "x": 1, "town": towns}).write_csv("rows.csv")
    assert [town for *_, town in scored("rows.csv")] == towns


def test_no_row_is_lost_where_a_late_line_break_calls_for_strict_reading():
    rows = scored(save(MANY + '60000,1,"a\nb"\n'))
    assert ([row[0] for row in rows], rows[-1][2]) == (list(range(60_001)), "a\nb")


def test_a_value_that_spells_a_mistyped_label_is_not_taken_for_the_header():
    save("a,flag,outcome\n1,n,stays\n2,y,leaves\n3,n,stays\n")
    with pytest.raises(DataError, match="line 1 above it is as wide as a row"):
        read_table(Location(path="rows.csv"), label="y")


@pytest.mark.parametrize(
    ("keys", "settings", "expected"),
    [
        (["12.0", "-3.00", "0.0", "4"], {}, [12, -3, 0, 4]),
        (["9007199254740993.0"], {}, [2**53 + 1]),
        (["12,0", "13,00"], {}, [12, 13]),
        (["12,000", "13.0"], {"decimal": ","}, [12, 13]),
        (["12.000", "13"], {"decimal": ","}, ["12.000", "13"]),
        (["12,000", "13"], {}, ["12,000", "13"]),
        (["007", "12.0", "1.5", f"{2**70}.0", "NA"], {}, ["007", "12", "1.5", str(2**70), "NA"]),
        (["1", "NA"], {}, [1, None]),
    ],
)
def test_a_whole_number_is_one_key_however_it_was_saved(keys, settings, expected):
    save("id;x;town\n" + "".join(f"{key};1;Ulm\n" for key in keys))
    assert [row[0] for row in scored("rows.csv", **settings)] == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1", "NA"], [1, None]),
        (["1.50", "null"], ["1.50", None]),
        (["1.0", "2.0"], ["1.0", "2.0"]),
        (["EU", "NA"], ["EU", "NA"]),
        (["NA", "NA"], ["NA", "NA"]),
    ],
)
def test_a_kept_column_loses_its_marks_only_among_numbers(values, expected):
    save("id,x,town\n" + "".join(f"{row},1,{value}\n" for row, value in enumerate(values)))
    assert [row[2] for row in scored("rows.csv")] == expected


def test_spaces_in_text_are_kept_where_the_header_has_none():
    assert scored(save("id,x,town\n1,1, Ulm \n")) == [(1, "1", " Ulm ")]


def test_late_values_are_not_forced_into_the_type_of_the_early_ones():
    rows = scored(save(MANY + "007,1.6,Ulm\n"))
    assert (len(rows), rows[7], rows[-1]) == (60_001, ("7", "7", "Bad Godesberg"), ("007", "1.6", "Ulm"))
    assert read_table(Location(path="rows.csv"), exclude=["id"])["x"][-2:].to_pylist() == [59_999, 1.6]


@pytest.mark.parametrize("key", ["007", "+7", "7.5", "007.0", "-0", "1e3", "1_000", str(2**63)])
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


def test_settings_make_any_file_csv():
    assert scored(save(CLEAN, "rows.txt"), skip_rows=0) == ROWS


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
        (["1", "NA", "n/a", " Null", r"\N", "?"], pa.int64(), [1, None, None, None, None, None]),
        (["TRUE", "NA"], pa.bool_(), [True, None]),
        (["1,5", "1,250", "NA"], pa.float64(), [1.5, 1.25, None]),
    ],
)
def test_a_column_to_train_on_has_the_type_of_all_its_values(values, kind, expected):
    column = column_to_train_on(values)
    assert (column.type, column.to_pylist()) == (kind, expected)


@pytest.mark.parametrize(
    ("values", "settings", "message"),
    [
        (["1", "-", "-"], {}, '"-" in line 3 .*null_values'),
        (["1", "NA", "NA"], {"null_values": ["-"]}, '"NA" in line 3'),
        ([*range(30), "l2"], {}, '"l2" in line 32'),
        (["1,500", "2,500"], {}, '"1,500" in line 2 .*--decimal ","'),
        (["1,5", "1.234"], {"decimal": ","}, '"1.234" in line 3'),
        (["$1,200.50", "€3"], {}, "line 2"),
    ],
)
def test_numbers_with_a_flaw_do_not_become_categories(values, settings, message):
    with pytest.raises(DataError, match=message):
        column_to_train_on(values, **settings)


def test_categories_of_which_some_are_numbers_are_announced(caplog):
    assert column_to_train_on(["2", "4", "more"]).to_pylist() == ["2", "4", "more"]
    assert '"more" in line 4 of rows.csv, so it is read as text' in caplog.text


def test_a_missing_value_in_a_file_of_one_column_is_a_row_but_a_blank_line_is_not():
    save('x\n1\n""\n\n2\n')
    assert read_table(Location(path="rows.csv"))["x"].to_pylist() == [1, None, 2]
