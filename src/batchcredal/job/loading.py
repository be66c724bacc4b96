"""Reading a job file, with every mistake reported at once."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

import pydantic
from pydantic_core import ErrorDetails

from batchcredal.errors import UsageError, did_you_mean, listed
from batchcredal.job.addresses import Address
from batchcredal.job.destinations import Deliver, DeliveredTable, Notify
from batchcredal.job.locations import Csv, Location
from batchcredal.job.overrides import JobPath, apply_overrides
from batchcredal.job.section import Section
from batchcredal.job.settings import Job
from batchcredal.job.variables import check_no_address_is_misplaced, filled_in
from batchcredal.storage.urls import may_hold_secret


def load_job(path: str | os.PathLike[str]) -> tuple[Job, Path]:
    """Read and validate a job file. Return the job, and the folder to which its paths are relative."""
    settings, where = _read(path)
    settings = filled_in(settings, where)
    job = validated(Job, settings, where)
    check_no_address_is_misplaced(settings, where)
    return job, Path(path).absolute().parent


def load_webhook(path: str | os.PathLike[str]) -> Address | None:
    """Return the webhook of a job file that cannot be used as a whole, if that much of it can."""
    try:
        settings, where = _read(path)
        webhook = validated(Notify, filled_in({"notify": settings.get("notify", {})}, where)["notify"], where).webhook
    except UsageError:
        return None
    return webhook if isinstance(webhook, Address) else None


def _read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], str]:
    """Return a job file's settings as they are written, with any overrides, and what to call them in messages."""
    file = Path(path)
    try:
        settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read the job file {file}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{file} is not UTF-8 text. Give a TOML job file, saved as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}.") from error
    overrides = path.overrides if isinstance(path, JobPath) else ()
    apply_overrides(settings, overrides)
    return settings, f"{file} with --set" if overrides else str(file)


def validated[SectionT: Section](section: type[SectionT], settings: Mapping[str, Any], where: str) -> SectionT:
    """Build a section from its settings, or raise one UsageError that lists every mistake. `where` names them."""
    try:
        return section.model_validate(settings)
    except pydantic.ValidationError as error:
        # pydantic reports a bad value once for each branch of a union, so repeated explanations are dropped.
        problems = dict.fromkeys(_explain(section, problem) for problem in error.errors())
        raise UsageError("\n  ".join([f"Cannot use {where}:", *problems])) from None


def _explain(root: type[Section], problem: ErrorDetails) -> str:
    """Reword one of pydantic's errors in the job file's terms: the section, the setting and the remedy."""
    section = root
    titles = list[str]()
    location = list(problem["loc"])
    while location and (inner := _subsections(section).get(str(location[0]))):
        section, titles = inner, [*titles, str(location.pop(0))]
    heading = f"[{'.'.join(titles)}] " if titles else ""
    if section is Deliver:
        if not location:
            return "[deliver] needs double brackets, since a job may have several: [[deliver]]."
        heading = f"[[deliver]] number {int(location.pop(0)) + 1} "
    if not location:
        if problem["type"] == "value_error":
            return f"{heading or ('The job ' if root is Job else 'It ')}{problem['ctx']['error']}"
        return f"{heading}is missing." if problem["type"] == "missing" else f"{heading}must be a section."
    name = str(location[0])
    fields = _fields(section)
    if problem["type"] == "extra_forbidden":
        homes = [title for title, other in _subsections(root).items() if name in _fields(other)]
        if issubclass(section, Location) and name in Csv.model_fields:
            homes = [f"{titles[0]}.csv"]
        advice = f" It belongs under [{homes[0]}]." if homes else did_you_mean(name, fields)
        return f'{heading}"{name}" is not a setting.{advice or f" The settings are {listed(fields)}."}'
    field = fields[name]
    if problem["type"] == "missing":
        return f'{heading}"{name}" is missing. {field.description}'
    setting = ".".join(map(str, location)) if get_origin(field.annotation) is dict else name
    is_hidden = name == "webhook" or may_hold_secret(str(problem["input"]))
    value = "" if is_hidden else f" = {listed([problem['input']])}"
    seen = f"{heading}{setting}{value} is not valid."
    choices = get_args(DeliveredTable if (section, name) == (Deliver, "tables") and location[1:] else field.annotation)
    if choices and all(isinstance(choice, str) for choice in choices):
        return f"{seen} Use one of {listed(choices, len(choices))}.{did_you_mean(str(problem['input']), choices)}"
    if problem["type"] == "value_error":
        return f"{seen} {problem['ctx']['error']}"
    # pydantic's message misleads for one branch of a union or a regular expression, so those show the description.
    is_plain = len(location) == 1 and problem["type"] not in ("string_pattern_mismatch", "dict_type")
    return f"{seen} {problem['msg']}." if is_plain else f"{seen} {field.description}"


def _fields(section: type[Section]) -> dict[str, pydantic.fields.FieldInfo]:
    """Return a section's fields by the names that they have in a job file."""
    return {field.alias or name: field for name, field in section.model_fields.items()}


def _subsections(section: type[Section]) -> dict[str, type[Section]]:
    return {
        name: kind
        for name, field in section.model_fields.items()
        for kind in (field.annotation, *get_args(field.annotation))
        if isinstance(kind, type) and issubclass(kind, Section)
    }
