"""S3 servers that are slow, busy or old, or that need a certificate or a role. A proxy injects their replies."""

import gzip
import hashlib
import io
import itertools
import re
import subprocess
import sys
import threading
import time
from base64 import b64encode
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
import s3_proxy
import s3_server
from projects import answer, command
from s3_proxy import error

import batchcredal
from batchcredal.sources.fingerprints import FileStamp
from batchcredal.storage.atomic import place_files
from batchcredal.storage.paths import open_stream, path_of
from batchcredal.store.directory.manifests import Commits

needs_moto = pytest.mark.skipif(bool(s3_server.OUTSIDE_SERVER), reason="It needs moto's STS.")

PASSING_FAULTS = {
    "SlowDown": lambda proxy, request: error(503, "SlowDown"),
    "RequestTimeout": lambda proxy, request: error(400, "RequestTimeout"),
    "InternalError": lambda proxy, request: error(500, "InternalError"),
    "a gateway's page": lambda proxy, request: s3_proxy.Reply(502, b"<html><body>Bad Gateway</body></html>"),
    "no reply": lambda proxy, request: None,
    "half a body": lambda proxy, request: replace(proxy.forward(request), is_cut=True),
}

# Where a fault surfaces: the source's files, the requests that fail, and how many of those succeed first.
STEPS = {
    "a listing": ("*.parquet", r"GET .*prefix=\w+/rows/", 0),
    "a Parquet footer": ("*.parquet", r"GET .*/rows/a\.parquet", 0),
    "DuckDB's first read": ("*.parquet", r"GET .*/rows/a\.parquet", 1),
    "DuckDB's read of the rows": ("*.parquet", r"GET .*/rows/b\.parquet", 1),
    "a CSV file's first read": ("*.csv", r"GET .*/rows/a\.csv", 0),
    "a compressed CSV file": ("*.csv.gz", r"GET .*/rows/a\.csv\.gz", 1),
    "the model": ("*.parquet", r"GET .*\.onnx", 0),
    "the store's ledger": ("*.parquet", r"GET .*/ledger/", 0),
}

EXITS_ON_A_BAD_ROW = """if True:
    import sys, pyarrow.csv
    from batchcredal.storage.paths import arrow_source, path_of
    try:
        pyarrow.csv.open_csv(arrow_source(path_of(sys.argv[1])))
    except pyarrow.ArrowInvalid:
        sys.exit(3)"""


@pytest.fixture
def store():
    return "s3"


@pytest.fixture
def proxy(s3, monkeypatch):
    """The product goes through it, and does not pause between its attempts."""
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    with s3_proxy.in_front_of(s3_server.client().meta.endpoint_url) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        yield proxy


def as_parquet(table):
    table.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def job_on_s3(project, files="*.parquet", **changes):
    """Its model, its source of 300 rows and its store are all there."""
    text = project.source.write_csv().encode()
    sources = {"a.parquet": as_parquet(project.source[:100]), "b.parquet": as_parquet(project.source[100:])}
    s3_server.upload(f"{project.url}/rows", sources | {"a.csv": text, "a.csv.gz": gzip.compress(text)})
    s3_server.upload(f"{project.url}/model", {file.name: file.read_bytes() for file in project.folder.glob("model/*")})
    return project.job(model=f"{project.url}/model", source={"path": f"{project.url}/rows/{files}"}, **changes)


def inject(proxy, fault, pattern, spared=0, times=10**6):
    """Into the requests that match, once `spared` of them have passed."""
    matches = itertools.count()

    def reply(request):
        is_hit = re.match(pattern, str(request)) and spared <= next(matches) < spared + times
        return fault(proxy, request) if is_hit else proxy.forward(request)

    proxy.answer = reply


def assert_says_try_later(result):
    assert (result.exit_code, "Error: S3 did not answer. s3://" in result.stderr) == (75, True), result.stderr


@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_a_passing_fault_is_outlasted_five_times_and_is_worth_a_retry_if_it_stays(project, proxy, fault):
    s3_server.upload(project.url, {"rows/a": b"content"})
    file = path_of(f"{project.url}/rows/a")
    names = (f"new-{number}" for number in itertools.count())
    calls = [
        (r"GET .*prefix=", file.parent.iterdir, [file]),
        (r"GET .*/rows/a", file.read_bytes, b"content"),
        (r"GET .*/rows/a", lambda: open_stream(file).read(), b"content"),
    ]
    if fault != "half a body":  # the replies to these have none
        calls += [
            (r"(HEAD|GET) .*/rows/a", lambda: file.stat().st_size, 7),
            (r"PUT", lambda: bool(file.bucket.put(next(names), b"x", over=None)), True),
            (r"POST", lambda: file.bucket.delete(["new-0"]), None),
        ]
    for pattern, call, expected in calls:
        inject(proxy, PASSING_FAULTS[fault], pattern, times=5)
        assert call() == expected
    for pattern, call, _ in calls:
        inject(proxy, PASSING_FAULTS[fault], pattern)
        with pytest.raises(batchcredal.TryLaterError, match="S3 did not answer"):
            call()


@pytest.mark.parametrize(("step", "fault"), list(zip(STEPS, itertools.cycle(reversed(PASSING_FAULTS)))))
def test_a_passing_fault_exits_75_wherever_a_run_reads(project, proxy, step, fault):
    files, pattern, spared = STEPS[step]
    job = job_on_s3(project, files)
    inject(proxy, PASSING_FAULTS[fault], pattern, spared)
    assert_says_try_later(command("run", job))


def test_a_fault_in_the_middle_of_a_long_csv_file_exits_75(project, proxy, monkeypatch):
    monkeypatch.setattr("batchcredal.storage.paths._READ_AHEAD", 2**16)
    monkeypatch.setattr("batchcredal.sources.csv.quick_reading._BLOCK_BYTES", 2**20)
    header, _, rows = project.source.write_csv().partition("\n")
    s3_server.upload(project.url, {"long.csv": f"{header}\n{rows * (3 * 2**20 // len(rows))}".encode()})

    def reply(request):
        start = int(re.search(r"\d+", request.headers.get("Range", "0"))[0])
        return error(503, "SlowDown") if start >= 2**21 else proxy.forward(request)

    proxy.answer = reply
    assert_says_try_later(command("run", project.job(source={"path": f"{project.url}/long.csv", "key": None})))


def test_a_process_keeps_its_exit_code_while_pyarrow_is_still_reading_ahead(project, proxy):
    s3_server.upload(project.url, {"bad.csv": b"a,b\n1,2,3\n" + b"1,2\n" * 6_000_000})
    inject(proxy, lambda proxy, request: time.sleep(0.3) or proxy.forward(request), "GET")
    assert (
        subprocess.run([sys.executable, "-c", EXITS_ON_A_BAD_ROW, f"{project.url}/bad.csv"], timeout=60).returncode == 3
    )


@pytest.mark.parametrize("pattern", [r"PUT .*/predictions/", r"PUT .*/manifests/0+2\.json"])
def test_a_passing_fault_in_the_commit_exits_75_and_the_retry_publishes_once(project, proxy, pattern):
    inject(proxy, PASSING_FAULTS["RequestTimeout"], pattern)
    assert_says_try_later(command("run", job := project.job()))
    proxy.answer = proxy.forward
    assert command("run", job).exit_code == 0
    assert project.sql("SELECT count(*) FROM prediction_history") == [(300,)]


def test_a_query_on_the_results_tells_a_passing_fault_from_a_refusal(project, proxy):
    project.run()
    query = ["sql", project.job(), "SELECT max(prediction) FROM predictions"]
    inject(proxy, PASSING_FAULTS["SlowDown"], r"GET .*/predictions/.*parquet")
    assert_says_try_later(command(*query))
    inject(proxy, lambda *_: error(403, "AccessDenied"), r"GET .*/predictions/.*parquet")
    refused = command(*query)
    assert (refused.exit_code, "Error: S3 refused. s3://" in refused.stderr) == (2, True)


def test_a_server_that_goes_away_in_mid_run_exits_75(project, proxy):
    with pytest.raises(batchcredal.TryLaterError, match="S3 did not answer"):
        project.run(progress=lambda *_: (proxy.shutdown(), proxy.server_close()))


@pytest.mark.parametrize(("status", "code"), [(403, "AccessDenied"), (400, "InvalidRequest"), (501, "NotImplemented")])
def test_a_refusal_exits_2_without_further_attempts(project, proxy, status, code):
    job = job_on_s3(project)
    inject(proxy, lambda *_: error(status, code), pattern := r"GET .*/rows/a\.parquet")
    refused = command("check", job)
    assert (refused.exit_code, f"({code})" in refused.output) == (2, True)
    assert sum(bool(re.match(pattern, str(request))) for request in proxy.requests) == 1


def test_the_environment_can_set_the_number_of_attempts(project, proxy, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    inject(proxy, PASSING_FAULTS["SlowDown"], "")
    assert_says_try_later(command("status", project.job()))
    assert len(proxy.requests) == 2


def test_no_request_is_repeated_once_a_signal_has_asked_to_stop(project, proxy, monkeypatch):
    monkeypatch.setattr("batchcredal.storage.s3.client.stop_requested", signalled := threading.Event())
    inject(proxy, lambda *_: signalled.set() or error(503, "SlowDown"), "GET")
    with pytest.raises(batchcredal.TryLaterError):
        path_of(f"{project.url}/a").read_bytes()
    assert [request.method for request in proxy.requests].count("GET") == 1


def test_a_slow_first_byte_is_waited_for_and_a_silent_server_is_worth_a_retry(project, proxy, monkeypatch):
    s3_server.upload(project.url, {"a": b"content"})
    file = path_of(f"{project.url}/a")
    inject(proxy, lambda proxy, request: time.sleep(3.5) or proxy.forward(request), "GET")
    assert open_stream(file).read() == b"content"
    monkeypatch.setattr("batchcredal.storage.s3.client._FIRST_BYTE_SECONDS", 0.2)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    inject(proxy, lambda *_: time.sleep(1), "GET")
    with pytest.raises(batchcredal.TryLaterError, match="Read timeout"):
        file.read_bytes()


def with_times(proxy, in_listings, in_headers):
    """Every object then seems to have been written at the same moment."""

    def reply(request):
        own = proxy.forward(request)
        if "list-type" in request.path:
            own.body = re.sub(rb"(?<=<LastModified>)[^<]+", in_listings.encode(), own.body)
        elif "/rows/" in request.path:
            own.headers["last-modified"] = in_headers
        return own

    proxy.answer = reply


@pytest.mark.parametrize("second", ["05", "06"], ids=["cut off", "rounded"])
def test_milliseconds_that_only_a_listing_gives_are_no_change(project, proxy, second):
    with_times(proxy, "2024-01-02T03:04:05.678Z", f"Tue, 02 Jan 2024 03:04:{second} GMT")
    assert answer("run", job_on_s3(project))["rows_scored"] == 300


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_change_that_keeps_the_size_and_the_second_is_noticed(project, proxy, is_listed):
    with_times(proxy, "2024-01-02T03:04:05.000Z", "Tue, 02 Jan 2024 03:04:05 GMT")
    folder = path_of(f"{project.url}/rows")

    def stamp():
        return FileStamp(folder.iterdir() if is_listed else [folder / "a"], project.folder)

    s3_server.upload(str(folder), {"a": b"before"})
    before = stamp()
    before.check_is_unchanged()
    assert stamp().proves(before.value)
    s3_server.upload(str(folder), {"a": b"after!"})
    assert not stamp().proves(before.value)
    with pytest.raises(batchcredal.TryLaterError, match="changed while it was read"):
        before.check_is_unchanged()


@pytest.mark.parametrize("later", [{"a": b"9876543210"}, {"a": b"0"}, {}], ids=["replaced", "shortened", "removed"])
def test_an_open_file_never_gives_bytes_of_another_version(project, later):
    s3_server.upload(project.url, {"a": b"0123456789"})
    file = path_of(f"{project.url}/a").open("rb")
    assert file.read(4) == b"0123"
    s3_server.restore(project.url, later)
    with pytest.raises(batchcredal.TryLaterError, match="changed while it was read"):
        file.read(4)


def test_an_emptied_folder_that_the_server_still_lists_does_not_stand_in_a_stores_way(project, proxy):
    emptied = path_of(f"{project.url}/scores/predictions/run_id=1")

    def reply(request):
        own = proxy.forward(request)
        if f"prefix={emptied.parent.key}/&delimiter=" in str(request):
            listed = f"<CommonPrefixes><Prefix>{emptied.key}/</Prefix></CommonPrefixes></ListBucketResult>"
            own.body = own.body.replace(b"</ListBucketResult>", listed.encode())
        return own

    proxy.answer = reply
    assert emptied.parent.iterdir() == [emptied]
    assert project.run().rows_scored == 300


def test_a_server_that_knows_only_md5_takes_every_write_and_delete(project, proxy, monkeypatch):
    def reply(request):
        md5 = b64encode(hashlib.md5(request.body).digest()).decode()
        needs_md5 = request.method == "PUT" or request.path.endswith("?delete")
        if needs_md5 and request.headers["Content-MD5"] != md5:
            return error(400, "MissingContentMD5")
        if request.method == "PUT" and any("checksum" in name.lower() for name in request.headers):
            return error(400, "InvalidArgument")
        return proxy.forward(request)

    proxy.answer = reply
    project.run(runtime={"reader_grace": 0})
    assert not project.leftovers()
    monkeypatch.setattr("batchcredal.storage.s3.bucket._MOST_IN_ONE_REQUEST", 2**20)
    (file := project.folder / "large").write_bytes(content := bytes(9 * 2**20))
    place_files(path_of(project.url), {"large": file})
    assert s3_server.read(project.url, "large") == content


@pytest.mark.parametrize(
    "reply",
    [
        error(403, "AccessDenied"),
        error(503, "SlowDown"),
        s3_proxy.Reply(200, b"<DeleteResult><Error><Key>k</Key><Code>AccessDenied</Code></Error></DeleteResult>"),
    ],
    ids=["refused", "busy", "refused for one key"],
)
def test_a_run_is_published_though_nothing_can_be_deleted_and_a_later_one_clears_up(project, proxy, reply):
    job = project.job(runtime={"reader_grace": 0})
    inject(proxy, lambda *_: reply, r"POST .*\?delete")
    result = command("run", job)
    assert (result.exit_code, "Warning: Unused files stay" in result.stderr) == (0, True)
    assert project.sql("SELECT status, (SELECT count(*) FROM predictions) FROM runs") == [("finished", 300)]
    assert project.leftovers()

    proxy.answer = proxy.forward
    project.run(force=True, runtime={"reader_grace": 0})
    named = Commits(path_of(f"{project.url}/scores")).latest().paths_beyond(None)
    assert {name for name in project.stored_files() if name.endswith((".parquet", ".draft"))} == set(named)


@pytest.mark.slow
def test_aws_ca_bundle_holds_for_reads_and_writes(project, monkeypatch):
    certificate = s3_proxy.write_certificate(project.folder / "server.pem")
    job = job_on_s3(project)
    with s3_proxy.in_front_of(s3_server.client().meta.endpoint_url, certificate) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        for bundle in (s3_proxy.write_certificate(project.folder / "other.pem"), project.folder / "absent.pem"):
            monkeypatch.setenv("AWS_CA_BUNDLE", str(bundle))
            refused = command("run", job)
            assert (refused.exit_code, "set AWS_CA_BUNDLE" in refused.stderr, proxy.requests) == (2, True, [])
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
        assert answer("run", job)["rows_scored"] == len(project.predictions()) == 300


@pytest.fixture
def role(project, proxy, monkeypatch):
    """A profile that assumes a role, with the tests' usual key as its source."""
    (config := project.folder / "aws-config").write_text(
        "[profile scorer]\nrole_arn = arn:aws:iam::123456789012:role/scorer\nsource_profile = base\n"
        f"[profile base]\naws_access_key_id = {s3_server.ACCESS_KEY}\naws_secret_access_key = {s3_server.SECRET_KEY}\n"
    )
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    monkeypatch.setenv("AWS_PROFILE", "scorer")


@needs_moto
def test_reads_and_writes_use_the_profiles_role_and_its_renewed_credentials(project, proxy, role):
    issued = []
    expired = set()

    def reply(request):
        if not request.is_for_sts:
            is_valid = request.access_key in issued and request.access_key not in expired
            return proxy.forward(request) if is_valid else error(400, "ExpiredToken")
        own = proxy.forward(request)
        issued.append(re.search(rb"<AccessKeyId>(\w+)", own.body)[1].decode())
        if not expired:  # so near their end that a client must renew them before it goes on
            end = datetime.now(UTC) + timedelta(minutes=1)
            own.body = re.sub(rb"(?<=<Expiration>)[^<]+", end.isoformat().encode(), own.body)
        return own

    proxy.answer = reply
    result = batchcredal.run_job(job_on_s3(project), progress=lambda *_: expired or expired.update(issued))
    assert result.rows_scored == len(project.predictions()) == 300
    signed = [request for request in proxy.requests if not request.is_for_sts]
    for has_expired in (True, False):
        assert {"GET", "HEAD", "PUT"} <= {own.method for own in signed if (own.access_key in expired) == has_expired}


@needs_moto
@pytest.mark.parametrize(("status", "code", "exit_code"), [(400, "Throttling", 75), (403, "AccessDenied", 2)])
def test_a_role_that_cannot_be_assumed_is_never_replaced_by_its_source(project, proxy, role, status, code, exit_code):
    body = b"<ErrorResponse>%s</ErrorResponse>" % error(status, code).body
    proxy.answer = lambda request: s3_proxy.Reply(status, body)
    result = command("run", project.job())
    assert (result.exit_code, "AssumeRole" in result.stderr) == (exit_code, True)
    assert all(request.is_for_sts for request in proxy.requests)
