"""Running the report's queries, which are the files of sql/report."""

from typing import Any

from batchcredal.warehouse.engine import Connection, records
from batchcredal.warehouse.sql_text import sql_file


def report_rows(connection: Connection, query: str, /, **values: object) -> list[dict[str, Any]]:
    """The connection must have the analysts' views."""
    return records(connection, sql_file(f"report/{query}.sql"), **values)
