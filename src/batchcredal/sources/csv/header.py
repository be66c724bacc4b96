"""Finding the header of a CSV file by the names that a job needs, and taking the delimiter from that line."""

import csv
import re
from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import NamedTuple

_DELIMITERS = ",;\t|"
_SNIFFED_CHARACTERS = 1000  # the sniffer's patterns take far longer on a long line
_EXCEL_HINT = re.compile(r'"?sep=(.)["\s,;]*', re.IGNORECASE)


class HeaderLine(NamedTuple):
    """A line that may be the header, with the way in which it is written."""

    place: int  # among the lines that were searched, from 0
    delimiter: str
    is_padded: bool  # whether a space follows most delimiters, which makes such spaces layout and not data
    names_found: int
    has_several_names: bool


def find_header(lines: Sequence[str], needed: Collection[str], delimiter: str | None) -> HeaderLine | None:
    """The first line that holds the most of the `needed` names, which are in folded case. None if all are blank."""
    candidates = []
    for place, line in enumerate(lines):
        if hint := _EXCEL_HINT.fullmatch(line):
            delimiter = delimiter or hint[1]
        elif re.search(rf'[^\s"{re.escape(delimiter or _DELIMITERS)}]', line):
            candidates.append(found := _as_header(lines, place, needed, delimiter))
            if not needed or (2 * found.names_found > len(needed) and found.has_several_names):
                break  # not all of the names need be there, since folders may give some columns
    # A title may be the name of a column, such as "Churn", so a line with other names beside it wins a tie.
    return max(candidates, key=lambda c: (c.names_found, c.names_found and c.has_several_names), default=None)


def _as_header(lines: Sequence[str], place: int, needed: Collection[str], delimiter: str | None) -> HeaderLine:
    # A name in quotes may hold a line break, so the text goes on until its quotes are closed.
    text = next((text for text in accumulate(lines[place:]) if text.count('"') % 2 == 0), lines[place])
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t"]  # it would prefer a comma, which may be part of a name, to the commonest delimiter
    try:
        delimiter = delimiter or sniffer.sniff(re.sub("[\r\n]", "", text[:_SNIFFED_CHARACTERS]), _DELIMITERS).delimiter
    except csv.Error:  # the line has one field
        delimiter = ","
    unquoted = re.sub('"[^"]*"', "", text)
    is_padded = 2 * unquoted.count(f"{delimiter} ") > unquoted.count(delimiter)
    fields = next(csv.reader(lines[place:], delimiter=delimiter, skipinitialspace=is_padded))
    names = {field.strip().casefold() for field in fields} - {""}
    return HeaderLine(place, delimiter, is_padded, len(names.intersection(needed)), len(names) > 1)
