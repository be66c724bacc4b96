"""Writes that survive a kill or a power cut: whole, or not at all."""

import os
from pathlib import Path


def flush(*paths: Path) -> None:
    """Of files, and of folders, whose entries need it too. Windows cannot open a folder."""
    for path in paths:
        if os.name == "posix" or path.is_file():
            descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def replace_text(file: Path, text: str) -> None:
    aside = file.with_name(f"{file.name}.part")
    aside.write_text(text, encoding="utf-8")
    flush(aside)
    aside.replace(file)
