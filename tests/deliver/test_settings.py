"""Mistakes in [[deliver]] and [notify], and targets whose extra is missing."""

from dataclasses import replace

import pytest
from projects import command

from batchcredal import UsageError
from batchcredal.job.loading import load_job

URI = "postgresql://app:hunter2@db/prod"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"deliver": {"database": URI}}, "needs double brackets"),
        ({"deliver": [URI]}, "number 1 must be a section"),
        ({"deliver": [{"delta": "a"}, {"database": URI, "delta": "b"}]}, "number 2 needs either"),
        ({"deliver": [{"database": "copy.duckdb"}]}, "needs a postgresql:// URI"),
        ({"deliver": [{"database": f"{URI}@"}]}, "database is not valid"),
        ({"deliver": [{"delta": URI}]}, "has a URL with credentials"),
        ({"deliver": [{"delta": "a", "schema": "b"}]}, 'only goes with "database"'),
        ({"deliver": [{"delta": "a/{partition}"}]}, "one table holds every partition"),
        ({"deliver": [{"delta": "a", "tables": ["prediction"]}]}, 'Did you mean "predictions"'),
        ({"deliver": [{"delta": "a", "tables": []}]}, "at least 1 item"),
        ({"deliver": [{"database": URI}, {"database": URI, "schema": "churn"}]}, "same target in two"),
        ({"output": {"database": URI}}, "A server goes in"),
        ({"notify": {"webhook": "hooks.example/hunter2"}}, "webhook is not valid"),
    ],
)
def test_a_mistake_is_explained_without_its_secret(template, tmp_path, changes, message):
    job = replace(template, folder=tmp_path).job(**changes)
    with pytest.raises(UsageError, match=message) as raised:
        load_job(job)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("extra", "target"), [("postgres", {"database": "profile://absent"}), ("delta", {"delta": "a"})]
)
def test_a_missing_extra_is_named(project, monkeypatch, extra, target):
    monkeypatch.setattr(f"batchcredal.db.{extra}.find_spec", lambda name: None)
    refused = command("check", project.job(deliver=[target]))
    assert (refused.exit_code, f"pip install 'batchcredal[{extra}]'" in refused.stderr) == (2, True)
