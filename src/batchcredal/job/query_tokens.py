"""Splits a job's SQL into tokens, so that its comments and quoted texts are never taken for the SQL around them."""

import re
from collections.abc import Iterator

# The tokens of PostgreSQL's and DuckDB's SQL that matter here. Names and quoted texts are matched so that their insides
# are skipped. The group `open` matches only a quote that is still open where the text ends.
_TOKEN = re.compile(
    r"""--[^\n\r]*|/\*|[Ee]'(?:[^'\\]|\\.|'')*+'|'[^']*'|"[^"]*"|\$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$"""
    r"""|(?P<open>[Ee]?'|"|\$(?:[^\W\d]\w*)?\$).*|[\w$]+|\S""",
    re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")


def tokens_of(query: str) -> Iterator[re.Match[str]]:
    """Yield the tokens of a query, without its comments. Block comments nest."""
    position = 0
    while token := _TOKEN.search(query, position):
        position = token.end()
        if token.group() == "/*":
            depth = 1
            while depth and (mark := _COMMENT_MARK.search(query, position)):
                depth += 1 if mark.group() == "/*" else -1
                position = mark.end()
            if depth:
                return
        elif not token.group().startswith("--"):
            yield token


def open_quote(start: str) -> str | None:
    """Return the mark, such as ' or E' or $$, that began the quoted text within which the start of a query ends."""
    return next((token["open"] for token in tokens_of(start) if token["open"]), None)
