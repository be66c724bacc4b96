"""Reading a table that is named on the command line."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

import pyarrow as pa

from batchcredal.columns import is_pandas_index
from batchcredal.db.instance import start_duckdb
from batchcredal.errors import UsageError
from batchcredal.job.addresses import PROFILE_SCHEME
from batchcredal.job.loading import validated
from batchcredal.job.locations import Csv, Location
from batchcredal.job.settings import Runtime
from batchcredal.sources.column_uses import ColumnUses
from batchcredal.sources.exact_columns import check_are_read_exactly
from batchcredal.sources.keys import check_key
from batchcredal.sources.open import reader_for
from batchcredal.sources.reader import InputMissingError

_ICEBERG_PREFIX = "iceberg:"


def location_of(
    data: str,
    table: str | None,
    csv_options: Mapping[str, object],
    table_option: str = "--table",
    query: str | None = None,
) -> Location:
    """Build a `Location` from the command line's data argument, `--table` or `--query`, and CSV options.

    `csv_options` has the settings of `Csv`, with None for those that were not given. `table_option` is the option
    that names the table, for messages.
    """
    given = {name: value for name, value in csv_options.items() if value is not None}
    settings = {
        "table": table or None,
        "query": query,
        "csv": validated(Csv, given, "the CSV options") if given else None,
    }
    if data.startswith(_ICEBERG_PREFIX):
        return validated(Location, {"iceberg": data.removeprefix(_ICEBERG_PREFIX), **settings}, "the data")
    if table or query:
        return validated(Location, {"database": data, **settings}, "the data")
    if data.startswith(("postgres://", "postgresql://", PROFILE_SCHEME)):  # It may hold a password, so it is not shown.
        raise UsageError(f"The data is a database. Name its table with {table_option}.")
    location = validated(Location, {"path": data, **settings}, "the data") if data else None
    if location is None or data.endswith((".duckdb", ".db", ".ddb")):
        raise UsageError(f'Give a Parquet or CSV path, or a DuckDB file and its {table_option}, in place of "{data}".')
    return location


def read_table(
    location: Location,
    exclude: Sequence[str] = (),
    key: Sequence[str] = (),
    most_rows: int | None = None,
    label: str | None = None,
    kept: Mapping[str, str] = MappingProxyType({}),
) -> pa.Table:
    """Read a table into memory, leaving out the columns in `exclude` and any pandas index.

    The `key` columns are checked to identify each row, and come first. Give `label`, the name of the label column, when
    the rows are to be trained on. The `kept` columns are read as a job reads its kept columns, and not as features.
    Each maps to the option that named it, for messages.
    """
    uses = ColumnUses(
        key=key, kept=list(kept), label_to_learn=label, others=exclude, reads_the_rest=True, most_rows=most_rows
    )
    try:
        with start_duckdb(Runtime.model_validate({})) as db, reader_for(location, Path()).open(db, None, uses) as table:
            key_columns = list(table.find(key, "--key").values())
            check_are_read_exactly(table, key_columns)
            if key_columns:
                with table.reading():
                    check_key(table.connection, table.relation, key_columns, table.name)
            kept_columns = [table.find([name], option)[name] for name, option in kept.items()]
            carried = list(dict.fromkeys([*key_columns, *kept_columns]))
            unwanted = [*carried, *table.find(exclude, "--exclude").values()]
            names = [name for name in table.relation.columns if name not in unwanted and not is_pandas_index(name)]
            if not names:
                raise UsageError(f"Every column of {table.name} is excluded. Leave the features in.")
            return table.read([*carried, *table.find(names, "this command").values()], most_rows, carried)
    except InputMissingError as error:
        raise UsageError(f"{error.absence} Check the {error.setting}.") from error
