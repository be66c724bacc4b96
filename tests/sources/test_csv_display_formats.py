"""Numbers that a spreadsheet has saved as it shows them."""

from pathlib import Path

import polars as pl
import pytest

import batchcredal
from batchcredal.job.locations import Location
from batchcredal.sources.load import read_table


def read(folder: Path, values):
    (folder / "rows.csv").write_text("id;x\n" + "".join(f"{n};{v}\n" for n, v in enumerate(values)), encoding="utf-8")
    return read_table(Location(path=str(folder / "rows.csv")))["x"].to_pylist()


@pytest.mark.parametrize(
    "values",
    [
        ["1,284.02", "-1.5", "2,000"],
        ["1.284,02", "-1,5", "2.000"],
        ["1\u00a0284,02", "\u22121,5", "2\u202f000"],
        ["1'284.02", "1.5-", "2'000"],
        ["$1,284.02", "($1.50)", "$2,000"],
        ["1.284,02 €", "-1,50 €", "2.000 €"],
    ],
)
def test_a_formatted_number_is_its_value(tmp_path, values):
    assert read(tmp_path, values) == [1284.02, -1.5, 2000]


@pytest.mark.parametrize("values", [["$1.5", "€2.5"], ["20%", "5%"], ["1,284", "0.5"], ["(1.5", "2.5"], ["-1.5-", "2"]])
def test_a_format_that_leaves_the_value_in_doubt_is_refused(tmp_path, values):
    with pytest.raises(batchcredal.DataError, match=r'Column "x" holds .* in line 2'):
        read(tmp_path, values)


def test_a_source_in_accounting_format_gives_the_plain_sources_result(project):
    rows = project.source.with_columns(project.source["spend"] * 1000)
    project.write_source(rows)
    project.run()
    expected = project.predictions()
    shown = [None if x is None else f"(${-x:,.2f})" if x < 0 else f"${abs(x):,.2f}" for x in rows["spend"]]
    rows.with_columns(spend=pl.Series(shown)).write_csv(project.folder / "customers.csv")
    project.run(source={"path": "customers.csv"})
    assert project.predictions().equals(expected)
