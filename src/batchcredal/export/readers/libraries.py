"""Telling which library an estimator is from, without importing that library."""

from typing import Any


def is_from(library: str, estimator: Any) -> bool:
    """Whether the estimator's class, or one of its base classes, is defined in the named package."""
    return any(kind.__module__.partition(".")[0] == library for kind in type(estimator).__mro__)
