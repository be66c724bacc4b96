"""Finding `$partition` in a query for a database server, and putting a partition's name there as a mere value."""

from batchcredal.errors import UsageError
from batchcredal.job.query_tokens import tokens_of

_PARAMETER = "$partition"


def uses_partition(query: str) -> bool:
    return any(token.group() == _PARAMETER for token in tokens_of(query))


def as_subquery(query: str, partition_sql: str | None) -> tuple[str, int]:
    """Return a query in brackets, with `partition_sql` in place of each `$partition`, and how many of those it has."""
    tokens = list(tokens_of(query))
    end = len(query)
    while tokens and tokens[-1].group() == ";":
        end = tokens.pop().start()
    if not tokens or any(token.group() == ";" for token in tokens):
        raise UsageError(f"The query must be one SELECT statement, but it is: {query}")
    text = query[:end]
    parameters = [token for token in tokens if token.group() == _PARAMETER]
    for token in reversed(parameters):
        if partition_sql is None:
            raise UsageError("The query uses $partition. Give one with --partition, or partition= in Python.")
        text = f"{text[: token.start()]} {partition_sql} {text[token.end() :]}"
    return f"(\n{text}\n)", len(parameters)  # The line break ends any comment on the query's last line.


def postgres_literal(text: str) -> str:
    """Quote a text for PostgreSQL, with every character as a Unicode escape, so that none of it can be read as SQL.

    A bound parameter would make the driver hold the whole result in memory. `current_setting` would have the type text,
    which cannot be compared with a date. A literal takes the type of whatever it is compared with.
    """
    return "E'" + "".join(f"\\U{ord(character):08X}" for character in text) + "'"
