"""Telling which library an object is from, without importing that library."""

from typing import Any


def is_from(library: str, value: Any) -> bool:
    """Whether the value's class, or one of its base classes, is defined in the named package.

    A `RawBooster` counts as being from the library of the booster inside it.
    """
    kinds = type(getattr(value, "raw_booster", value)).__mro__
    return any(kind.__module__.partition(".")[0] == library for kind in kinds)
