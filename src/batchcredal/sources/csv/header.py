"""Finding the header of a CSV file by the names that a job needs, and taking the delimiter from that line."""

import csv
import re
from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import NamedTuple

_DELIMITERS = ",;\t|"
_SNIFFED_CHARACTERS = 1000  # the sniffer's patterns take far longer on a long line
_EXCEL_HINT = re.compile(r'"?sep=(.)["\s,;]*', re.IGNORECASE)  # a line such as sep=; tells Excel the delimiter


class HeaderLine(NamedTuple):
    """A line that may be the header, with the way in which it is written."""

    place: int  # among the lines that were searched, from 0
    delimiter: str
    is_padded: bool  # whether a space follows most delimiters, as in "a, b". Such spaces are then no part of a value.
    names_found: int  # how many of the needed names it holds
    has_several_names: bool  # whether it holds more than one name, needed or not


def find_header(lines: Sequence[str], needed: Collection[str], delimiter: str | None) -> HeaderLine | None:
    """Return the line that holds the most of the `needed` names, or None if all the lines are blank.

    The names must be case-folded. The search stops at the first line that has several names and over half of the needed
    ones, or at the first that is not blank if no names are needed. Without a `delimiter`, each line's own is guessed.
    """
    candidates = []
    for place, line in enumerate(lines):
        if hint := _EXCEL_HINT.fullmatch(line):
            delimiter = delimiter or hint[1]
        elif re.search(rf'[^\s"{re.escape(delimiter or _DELIMITERS)}]', line):
            candidates.append(found := _as_header(lines, place, needed, delimiter))
            if not needed or (2 * found.names_found > len(needed) and found.has_several_names):
                break  # some names may be absent, since folders such as day=1 give columns too
    # A title may be the name of a column, such as "Churn", so a line with other names beside it wins a tie.
    return max(candidates, key=lambda c: (c.names_found, c.names_found and c.has_several_names), default=None)


def _as_header(lines: Sequence[str], place: int, needed: Collection[str], delimiter: str | None) -> HeaderLine:
    """Describe the line at `place` as if it were the header."""
    # A name in quotes may hold a line break, so the text goes on until its quotes are closed.
    text = next((text for text in accumulate(lines[place:]) if text.count('"') % 2 == 0), lines[place])
    sniffer = csv.Sniffer()
    # By default the sniffer prefers a comma to the commonest delimiter, but a comma may be part of a name.
    sniffer.preferred = ["\t"]
    try:
        delimiter = delimiter or sniffer.sniff(re.sub("[\r\n]", "", text[:_SNIFFED_CHARACTERS]), _DELIMITERS).delimiter
    except csv.Error:  # the line has one field
        delimiter = ","
    unquoted = re.sub('"[^"]*"', "", text)
    is_padded = 2 * unquoted.count(f"{delimiter} ") > unquoted.count(delimiter)
    fields = next(csv.reader(lines[place:], delimiter=delimiter, skipinitialspace=is_padded))
    names = {field.strip().casefold() for field in fields} - {""}
    return HeaderLine(place, delimiter, is_padded, len(names.intersection(needed)), len(names) > 1)
