"""`--set`: settings from the command line, which take the place of those in the job file."""

import json
import os
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from batchcredal.errors import UsageError
from batchcredal.storage.urls import may_hold_secret


class Override(NamedTuple):
    names: list[str]  # the setting's sections, and then its own name
    value: Any


@dataclass(frozen=True)
class JobPath:
    """The path of a job file, with overrides. It can go wherever a path can, and `load_job` applies them."""

    file: Path
    overrides: Sequence[Override] = ()

    def __fspath__(self) -> str:
        return os.fspath(self.file)

    def __str__(self) -> str:
        return str(self.file)


def parse_override(text: str) -> Override:
    """Parse `section.key=value`. The value is read as TOML, or else as text, since a shell strips quotes."""
    # A quoted key, such as the class "<=50K", may hold an equals sign itself, so each one is tried in turn.
    for position in (position for position, character in enumerate(text) if character == "="):
        if (key := _toml(f"{text[:position]} = 0")) and len(key) == 1:
            break
    else:
        seen = "an address alone" if may_hold_secret(text) else f'"{text}"'
        raise UsageError(f"--set takes SECTION.KEY=VALUE, such as conformal.coverage=0.95, and was given {seen}.")
    names = []
    while isinstance(key, dict):
        ((name, key),) = key.items()
        names.append(name)
    written = text[position + 1 :]
    parsed = _toml(f"value = {written}")
    try:
        json.dumps(parsed)  # This fails for a date, which no setting takes.
    except TypeError:
        parsed = {}
    return Override(names, parsed["value"] if list(parsed) == ["value"] else written)


def apply_overrides(settings: dict[str, Any], overrides: Sequence[Override]) -> None:
    for (*sections, name), value in overrides:
        section = settings
        for title in sections:
            section = section.setdefault(title, {})
            if not isinstance(section, dict):
                raise UsageError(f'--set names "{name}" within "{title}", which is a setting and not a section.')
        section[name] = value


def _toml(text: str) -> Any:
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(text)
    return {}
