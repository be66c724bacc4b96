"""The webhook, against a server on loopback, and the metrics of `status`."""

import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import polars as pl
import pytest
from projects import LABELS, command

import batchcredal
from batchcredal.deliver import webhook
from batchcredal.deliver.news import alert_messages
from batchcredal.job.addresses import webhook_named
from batchcredal.store.outbox import Notice
from batchcredal.store.records import Alert

NOTIFY = {"webhook": "${SLACK_WEBHOOK}"}


class Hook(HTTPServer):
    """Answers with each of `statuses` in turn, and then with 200. None hangs up. `texts` are what it has accepted."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://app:hunter2@127.0.0.1:{self.server_port}/services/hunter2"
        self.statuses = []
        self.requests = []
        self.texts = []


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, self.headers["Authorization"]))
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        if status == 200 and body:
            assert self.headers["Content-Type"] == "application/json"
            self.server.texts.append(json.loads(body)["text"])
        if status is not None:
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.send_header("Retry-After", "0")
            self.end_headers()

    do_GET = do_OPTIONS = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Hook() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("SLACK_WEBHOOK", server.url)
        yield server
        server.shutdown()


def test_a_post_is_escaped_waits_when_throttled_and_follows_no_redirect(hook):
    address = webhook_named(hook.url)
    hook.statuses = [429, 200, 302, None]
    webhook.post(address, ["<!channel> & <https://x|y>\nforged", "x" * 5000])
    assert hook.texts == [f"&lt;!channel&gt; &amp; &lt;https://x|y&gt; forged\n{'x' * 1000}..."]
    for reason in ("status 302", "did not answer"):
        with pytest.raises(batchcredal.TryLaterError, match=reason) as raised:
            webhook.post(address, ["lost"])
        assert "hunter2" not in str(raised.value)
    assert hook.requests == [("POST", "/services/hunter2", "Basic YXBwOmh1bnRlcjI=")] * 4


def test_every_alert_is_in_some_message_without_the_values_of_its_group():
    alert = Alert("coverage", "conformal", "a", 0.5, 0.9, 0, "50% with region = PRIVATE", group_name="region = PRIVATE")
    messages = list(alert_messages("churn", Notice(None, "night", [alert] * 21)))
    assert [len(lines) for lines in messages] == [21, 2]
    assert messages[1] == [
        'The job "churn" has new alerts in partition night:',
        '- coverage: In one group, 50.0% of the labelled rows of the class "a" are covered, against 90.0% promised.',
    ]


@pytest.mark.slow
@pytest.mark.both_stores
def test_each_alert_and_failure_is_posted_once_the_webhook_is_back_and_holds_no_value(project, hook):
    rows = project.source.with_columns(pl.col("outcome").replace("stays", "PRIVATE"), spend=pl.col("spend") + 77.7)
    rows.write_parquet(project.folder / "outcomes.parquet")
    project.write_source(rows)
    job = project.job(name="<!here>", labels=LABELS, notify=NOTIFY)
    assert "Nothing was posted" in command("check", job).stdout
    assert [request[0] for request in hook.requests] == ["OPTIONS"]

    hook.statuses = [500, None, 500]
    alerted = command("run", job)
    assert (alerted.exit_code, "status 500" in alerted.stderr) == (4, True)
    project.write_source(rows.with_columns(age=pl.lit("PRIVATE")))
    for _ in range(2):
        refused = command("run", job)
        assert (refused.exit_code, "PRIVATE" in refused.stderr) == (3, True)
    assert not hook.texts

    assert command("evaluate", job).exit_code == 0
    failure, *posted = hook.texts
    assert re.match(r'The job "&lt;!here&gt;": As of .* `run` failed on .* The data was refused \(exit 3\)', failure)
    stored = project.table("FROM alerts")
    assert sorted(re.findall(r"^- (\w+):", "\n".join(posted), re.MULTILINE)) == sorted(stored["kind"])
    quoted = project.sql("SELECT largest_change FROM feature_drift WHERE feature = 'spend'")[0][0]
    assert all(stored["message"].str.contains(value, literal=True).any() for value in ("PRIVATE", quoted))
    assert not re.search(f"PRIVATE|{re.escape(quoted)}", str(hook.texts))
    hook.texts.clear()
    assert (batchcredal.evaluate_job(job), hook.texts) == ([], [])
    assert "hunter2" not in f"{alerted.output} {refused.output} {project.sql('FROM runs')}"


@pytest.mark.slow
def test_a_broken_job_file_a_killed_run_and_a_target_that_fails_are_all_posted(project, hook, monkeypatch):
    assert command("run", project.job(notify=NOTIFY, model="${NO_SUCH}"), "--partition", "a").exit_code == 2
    (project.folder / "lake").touch()
    job = project.job(notify=NOTIFY, deliver=[{"delta": "lake"}])
    with monkeypatch.context() as patch, suppress(ZeroDivisionError):
        patch.setattr("batchcredal.steps.record_attempt._record_end", lambda *_: None)  # as after a kill
        batchcredal.run_job(job, progress=lambda *_: 1 / 0)
    assert command("run", job).exit_code == 2
    expected = [
        '`run` of "a" failed .* wrong',
        "a ZeroDivisionError",
        "published, but not delivered",
        "run 1 .* killed",
    ]
    for text, pattern in zip(hook.texts, expected, strict=True):
        assert re.search(pattern, text)


@pytest.mark.slow
@pytest.mark.both_stores
def test_the_metrics_are_the_tables_figures_and_leave_out_what_is_unknown(project, lake):
    name = 'a "b"\\\n'
    settings = {
        "name": name,
        "labels": {"path": "{partition}.parquet", "label": "outcome"},
        "automation": {"max_error": 0.4},
    }

    def metrics():
        printed = command("status", project.job(**settings, deliver=[lake.settings]), "--prometheus").stdout
        lines = [line for line in printed.splitlines() if not line.startswith("# ")]
        samples = [re.fullmatch(r'batchcredal_(\w+)\{job_name="a \\"b\\"\\\\\\n",?(.*)\} (\S+)', own) for own in lines]
        assert printed.endswith("\n")
        return {(sample[1], sample[2]): float(sample[3]) for sample in samples}

    empty = metrics()
    assert (empty["published_timestamp_seconds", ""], ("automated_ratio", "") in empty) == (0, False)
    (project.folder / "outcomes.parquet").rename(project.folder / "2027-01-01.parquet")
    project.run("2027-01-01", **settings)
    project.write_source(project.source[:100])
    project.run("2027-01-02", **settings)
    found = metrics()
    labelled = project.predictions().join(project.source, on="customer_id").filter(partition_id="2027-01-01")
    covered = labelled.with_columns(hit=pl.col("conformal_set").list.contains(pl.col("outcome")))
    assert found["coverage_ratio", 'method="conformal"'] == pytest.approx(covered["hit"].mean())
    stays = found["class_coverage_ratio", 'method="conformal",class="stays"']
    assert stays == pytest.approx(covered.filter(outcome="stays")["hit"].mean())
    ((finished, automated),) = project.sql(
        "SELECT epoch(finished_at), (SELECT avg(automate::INT) FROM latest_predictions) FROM runs WHERE run_id = 2"
    )
    assert found["published_timestamp_seconds", ""] == pytest.approx(finished, abs=1e-3)
    assert found["automated_ratio", ""] == automated > 0
    assert (found["alerts", 'kind="volume"'], found["alerts", 'kind="coverage"']) == (1, 0)
    assert found["target_partitions_behind", f'target="{lake.folder}"'] == 2
