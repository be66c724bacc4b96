"""`${NAME}` and `${NAME:-default}` in the texts of a job file, which are filled in from the environment."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

from batchcredal.errors import UsageError
from batchcredal.job.query_tokens import open_quote
from batchcredal.storage.urls import has_credentials, is_an_address_with_credentials, may_hold_secret, names_a_password

# The last alternative matches a "${" that begins no variable, which is a mistake.
_REFERENCE = re.compile(r"(?P<escape>\$\$\{)|\$\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>(?:(?!\$\{)[^}])*))?\}|\$\{")
_SECRET_NAME = re.compile(r"(PASSWORD|PASSWD|SECRET|TOKEN|WEBHOOK|WEBHOOK_URL|(API|ACCESS|SECRET)_KEY)$", re.I)
_ONLY_HIDDEN = 'Only a server\'s URI in "database", and "webhook", may hold one.'
_BEFORE_PASSWORD = re.compile(r"postgres(ql)?://([^/@]*:|.*[?&](ssl)?password=)")


def filled_in(settings: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Return the settings with their variables filled in, or raise one UsageError that lists every mistake."""
    problems = list[str]()
    filled: dict[str, Any] = _each_text(settings, lambda text, names: _filled_text(text, names, problems))
    if problems:
        raise UsageError("\n  ".join([f"Cannot use {where}:", *dict.fromkeys(problems)]))
    return filled


def check_no_address_is_misplaced(settings: Mapping[str, Any], where: str) -> None:
    """Refuse an address with credentials that was typed into a setting whose value is shown and recorded."""

    def check(text: str, names: tuple[str, ...]) -> None:
        if is_an_address_with_credentials(text) and not _is_hidden(names, text):
            raise UsageError(f"Cannot use {where}:\n  {_spelled(names)} has a URL with credentials. {_ONLY_HIDDEN}")

    _each_text(settings, check)


def escaped(text: str) -> str:
    """Return a text as it must be written in a job file, so that no part of it is taken for a variable."""
    return text.replace("${", "$${")


def _each_text(value: Any, change: Callable[[str, tuple[str, ...]], object], names: tuple[str, ...] = ()) -> Any:
    """Return settings with `change` applied to each text in them. It is also given the names that lead to the text."""
    if isinstance(value, Mapping):
        return {name: _each_text(item, change, (*names, name)) for name, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, change, names) for item in value]
    return change(value, names) if isinstance(value, str) else value


def _filled_text(text: str, names: tuple[str, ...], problems: list[str]) -> str:
    """Fill in the text of the setting `names`, and add its mistakes to `problems`. A value is never searched again."""
    setting = _spelled(names)
    filled = ""
    position = 0
    secret_names = []
    for reference in _REFERENCE.finditer(text):
        filled += text[position : reference.start()]
        position = reference.end()
        name = reference["name"]
        if reference["escape"]:
            filled += "${"
        elif name is None:
            problems.append(
                f'{setting} has a "${{" that is not ${{NAME}} or ${{NAME:-default}}. As text, it is "$${{".'
            )
        elif value := os.environ.get(name):
            filled += _as_text(value, filled, names[-1])
            if _SECRET_NAME.search(name) or has_credentials(value) or names_a_password(value):
                secret_names.append(name)
        elif reference["default"] is not None:
            filled += reference["default"]
        else:  # An empty one is refused too, or "${ROOT}/scores" would name a folder at the top of the disk.
            state = "empty" if name in os.environ else "not set"
            problems.append(
                f"{setting} needs the environment variable {name}, which is {state}. Set it, or write "
                f"${{{name}:-default}}."
            )
    filled += text[position:]
    if secret_names and not _is_hidden(names, filled):
        problems.append(
            f"{setting} is recorded in `runs`, and ${{{secret_names[0]}}} seems to be a secret. {_ONLY_HIDDEN} "
            "If it is none, give the variable another name."
        )
    return filled


def _spelled(names: tuple[str, ...]) -> str:
    return (f"[{'.'.join(names[:-1])}] " if names[:-1] else "") + names[-1]


def _is_hidden(names: tuple[str, ...], text: str) -> bool:
    return names[-1] == "webhook" or (names[-1] == "database" and may_hold_secret(text))


def _as_text(value: str, before: str, setting: str) -> str:
    """Escape a value that lands between the quotes of a query, or in the password of a URI."""
    if setting == "database" and _BEFORE_PASSWORD.fullmatch(before):
        # After a colon may come the port, but digits need no escaping.
        return quote(value.rstrip("\r\n"), safe="")
    if setting.endswith("query") and (mark := open_quote(before)) and not mark.startswith("$"):
        value = value.replace("\\", "\\\\") if mark[0] in "Ee" else value
        return value.replace(mark[-1], mark[-1] * 2)
    return value
