"""Writes that survive a kill or a power cut: whole, or not at all."""

import os
import secrets
from pathlib import Path


def unique_name() -> str:
    return secrets.token_hex(6)


def flush(*paths: Path) -> None:
    """Of files, and of folders, whose entries need it too. Windows cannot open a folder."""
    for path in paths:
        if os.name == "posix" or path.is_file():
            descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def replace_text(file: Path, text: str, draft_name: str | None = None) -> None:
    """Writers that share no lock each need a `draft_name` of their own."""
    draft = file.with_name(draft_name or f"{file.name}.part")
    try:
        draft.write_text(text, encoding="utf-8")
        flush(draft)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
