"""Finding `$partition` in a query for a database server, and putting a partition's name there as a mere value."""

import re
from collections.abc import Iterator

from batchcredal.errors import UsageError

_PARAMETER = "$partition"
# The tokens of PostgreSQL's SQL that matter here. Names and quoted texts are matched so that their insides are skipped.
_TOKEN = re.compile(
    r"""--[^\n\r]*|/\*|[Ee]'(?:[^'\\]|\\.|'')*+'|'[^']*'|"[^"]*"|\$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$"""
    r"|[\w$]+|\S",
    re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")


def uses_partition(query: str) -> bool:
    return any(token.group() == _PARAMETER for token in _tokens(query))


def as_subquery(query: str, partition_sql: str | None) -> tuple[str, int]:
    """Return a query in brackets, with `partition_sql` in place of each `$partition`, and how many of those it has."""
    tokens = list(_tokens(query))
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


def _tokens(query: str) -> Iterator[re.Match[str]]:
    """Yield the tokens of a query, without its comments. Block comments nest."""
    position = 0
    while token := _TOKEN.search(query, position):
        position = token.end()
        if token.group() == "/*":
            depth = 1
            while depth and (mark := _COMMENT_MARK.search(query, position)):
                depth += 1 if mark.group() == "/*" else -1
                position = mark.end()
        elif not token.group().startswith("--"):
            yield token
