"""Reading a table that is named on the command line."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from batchcredal.errors import UsageError
from batchcredal.job.settings import Location, Runtime
from batchcredal.warehouse.engine import start_engine
from batchcredal.warehouse.sources import InputMissingError, open_table


def location_of(data: str, table: str | None) -> Location:
    if table:
        return Location(database=data, table=table)
    if not data or data.endswith((".duckdb", ".db", ".ddb")):
        raise UsageError(f'Give a Parquet path, or a DuckDB file and its --table, in place of "{data}".')
    return Location(path=data)


def read_table(location: Location, exclude: Sequence[str] = (), most_rows: int | None = None) -> pa.Table:
    try:
        with start_engine(Runtime.model_validate({})) as engine, open_table(location, Path(), engine) as table:
            excluded = table.find(exclude, "--exclude").values()
            wanted = table.find([name for name in table.relation.columns if name not in excluded], "this command")
            return table.read(most_rows).select(list(wanted))
    except InputMissingError as error:
        raise UsageError(f"There is no file at {error.path}. Check the path.") from error
