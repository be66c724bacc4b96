"""Keeps track of alerts that have fired but have not been reported yet, using small files called notes.

A note is written just before the commit that fires its alerts, and removed as the last act of the command that reports
them. It is a file because removing a row would take a second commit. A reader could hold that commit up, and the
process could be killed between that commit and its exit code.

A job with a webhook has a second outbox for it. That one also holds the failures that have not been posted yet.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from batchcredal.errors import BatchcredalError
from batchcredal.hashing import short_hash, unique_name
from batchcredal.storage.atomic import flush, remove_files, replace_text
from batchcredal.storage.paths import AnyPath
from batchcredal.store.ledger import Ledger
from batchcredal.store.records import Alert, utc_now

_TIME_FORMAT = "%Y%m%dT%H%M%S%f"
_NOTE_NAME = re.compile(r"run-(\d+)-at-(\d{8}T\d{12})")
# A note with no alerts in the store belongs to a commit that failed, or to one that is still in progress. No commit
# takes this long, so an older note is safe to remove.
_LONGEST_COMMIT = timedelta(days=1)


@dataclass(frozen=True)
class Notice:
    """The alerts that one commit fired for one run."""

    note: AnyPath
    partition_id: str
    alerts: list[Alert]

    def mark_reported(self) -> None:
        _remove(self.note)


@dataclass(frozen=True)
class FailureNote:
    note: AnyPath
    text: str

    def mark_reported(self) -> None:
        _remove(self.note)


class Outbox:
    def __init__(self, folder: AnyPath) -> None:
        self._folder = folder

    def for_webhook(self) -> Outbox:
        return Outbox(self._folder.parent / "unposted")

    def post_failure(self, text: str) -> None:
        """Keeps the news of a failure. Its note is named for its text, so a scheduler's retries do not pile up."""
        note = self._folder / f"failure-{short_hash(text)}"
        if isinstance(note, Path):
            note.parent.mkdir(parents=True, exist_ok=True)
        replace_text(note, f"As of {utc_now():%Y-%m-%d %H:%M} UTC, {text}", f"{unique_name()}.part")

    def failures(self) -> list[FailureNote]:
        found = []
        for note in self._folder.glob("failure-*"):
            with suppress(FileNotFoundError):  # Another command has just posted it.
                found.append(FailureNote(note, note.read_bytes().decode()))
        return sorted(found, key=lambda failure: failure.text)

    def post(self, run_id: int, fired_at: datetime) -> None:
        """Writes the note for a run's new alerts. Call it before the commit, so that no stored alert lacks its note."""
        note = self._folder / f"run-{run_id}-at-{fired_at:{_TIME_FORMAT}}"
        if isinstance(note, Path):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.touch()
            flush(note.parent, note.parent.parent)
        else:
            replace_text(note, "unreported")

    def notes(self) -> list[AnyPath]:
        files: list[AnyPath] = [*self._folder.glob("run-*")]
        return [file for file in files if _NOTE_NAME.fullmatch(file.name)]


def read_notices(notes: list[AnyPath], ledger: Ledger) -> list[Notice]:
    """Returns a notice for each note whose commit succeeded, oldest first, and removes old notes of failed commits."""
    notices = []
    for fired_at, run_id, note in sorted((*_parse(note), note) for note in notes):
        if fired := ledger.alerts.fired_at(run_id, fired_at):
            notices.append(Notice(note, *fired))
        elif utc_now() - fired_at > _LONGEST_COMMIT:
            _remove(note)
    return notices


def _parse(note: AnyPath) -> tuple[datetime, int]:
    ((run_id, fired_at),) = _NOTE_NAME.findall(note.name)
    return datetime.strptime(fired_at, _TIME_FORMAT), int(run_id)


def _remove(note: AnyPath) -> None:
    # If the note cannot be removed, the only harm is that its alerts are reported again.
    with suppress(OSError, BatchcredalError):
        remove_files(note.parent, [note.name])
