"""Fitting users' names into a chart. The reader's browser picks the font, so widths are generous estimates."""

import unicodedata
from collections.abc import Iterable
from itertools import accumulate

from batchcredal.report.wording import visible

FONT_PIXELS = 13


def text_width(text: str) -> float:
    return sum(map(_width, visible(text)))


def fitted(text: str, width: float) -> str:
    """Shorten text to fit a width in pixels. The middle is cut, since long names often differ only at one end."""
    text = visible(text)
    if text_width(text) <= width:
        return text
    half = (width - FONT_PIXELS) / 2
    return f"{text[: _fitting(text, half)]}…{text[len(text) - _fitting(reversed(text), half) :]}"


def _fitting(characters: Iterable[str], width: float) -> int:
    """Count how many of the first characters fit in the width."""
    return sum(used <= width for used in accumulate(map(_width, characters)))


def _width(character: str) -> float:
    """Estimate a character's width in pixels. The factors are shares of the font size, by how wide the letter is."""
    if unicodedata.combining(character):
        return 0
    if character in "MWmw@%…" or unicodedata.east_asian_width(character) in "WF":
        return FONT_PIXELS
    if character in " fijlrt.,:;'!|()-":
        return 0.36 * FONT_PIXELS
    return (0.57 if character.isascii() and not character.isupper() else 0.76) * FONT_PIXELS
