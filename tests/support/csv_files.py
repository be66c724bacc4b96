"""Saves the files that the tests of CSV read."""

from pathlib import Path


def save(content, name="rows.csv"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name
