"""`${NAME}` in a job file, and the addresses whose secrets must never be shown."""

import copy
import pickle
import traceback

import duckdb
import pytest
from projects import command

from batchcredal import TryLaterError, UsageError
from batchcredal.db.postgres import connect, translating
from batchcredal.job.addresses import DatabaseText, WebhookText, database_named
from batchcredal.job.loading import load_job, validated
from batchcredal.job.section import Section
from batchcredal.job.variables import escaped, filled_in


class Addresses(Section):
    database: DatabaseText = "scores.duckdb"
    webhook: WebhookText = ""


def filled(text, setting="path"):
    return filled_in({"source": {setting: text}}, "the job")["source"][setting]


def test_variables_are_filled_in_once_and_any_text_can_be_escaped(monkeypatch):
    monkeypatch.setenv("LAKE", "/lake/${OTHER}")
    monkeypatch.setenv("EMPTY", "")
    assert filled("${LAKE}/${EMPTY:-a b}/${NO_SUCH:-}$${LAKE}/$x") == "/lake/${OTHER}/a b/${LAKE}/$x"
    assert filled(["${LAKE:-x}", 1]) == ["/lake/${OTHER}", 1]
    for text in ("${LAKE}", "$${LAKE}", "$$${", "price ${", "$"):
        assert filled(escaped(text)) == text


def test_every_missing_or_malformed_variable_is_named_and_nothing_is_written(project, monkeypatch):
    monkeypatch.setenv("EMPTY", "")
    job = project.job(name="${ NAME}", source={"keep": ["${EMPTY}"]}, output={"directory": "${OUT_ROOT}/scores"})
    before = sorted(project.folder.iterdir())
    result = command("run", job)
    assert result.exit_code == 2
    assert "[output] directory needs the environment variable OUT_ROOT, which is not set" in result.stderr
    assert "EMPTY, which is empty" in result.stderr
    assert 'name has a "${"' in result.stderr
    assert sorted(project.folder.iterdir()) == before
    monkeypatch.setenv("OUT_ROOT", "out")
    assert load_job(project.job(output={"directory": "${OUT_ROOT}/scores"}))[0].output.path == "out/scores"


@pytest.mark.slow
def test_the_job_that_train_writes_takes_no_column_for_a_variable(project):
    table = project.folder / "odd.parquet"
    project.holdout.rename({"outcome": "${HOME}", "customer_id": "$${id"}).write_parquet(table)
    options = ["--label", "${HOME}", "--key", "$${id", "--min-samples-leaf", "5", "-o", project.folder / "odd"]
    assert command("train", table, *options).exit_code == 0
    job, _ = load_job(project.folder / "odd/job.toml")
    assert (job.calibration.label, job.source.key) == ("${HOME}", ["$${id"])


@pytest.mark.parametrize("value", ["Côte d'Ivoire", "' OR ''='", 'a"b', "back\\", "\\'"])
def test_a_value_between_the_quotes_of_a_query_stays_text(value, monkeypatch):
    monkeypatch.setenv("V", value)
    monkeypatch.setenv("N", "1 + 1")
    query = "SELECT '${V}' AS \"${V}\", -- it's\n 'it''s ${V}', /* \" */ $$'$$, e'\\'${V}', ${N}"
    result = duckdb.sql(filled(query, "query"))
    assert (result.columns[0], result.fetchall()[0]) == (value, (value, f"it's {value}", "'", f"'{value}", 2))


@pytest.mark.parametrize(
    "address", ["postgresql://app:hunter2@db/prod", "jdbc:mysql://db/prod?password=hunter2", "host=db password=hunter2"]
)
def test_an_address_that_is_typed_into_the_wrong_setting_is_refused_and_not_shown(project, address):
    in_a_file = {"path": None, "database": "rows.duckdb"}
    for source in (in_a_file | {"table": address}, in_a_file | {"query": address}, {"keep": [address]}):
        with pytest.raises(UsageError, match="has a URL with credentials") as raised:
            load_job(project.job(source=source))
        assert "hunter2" not in str(raised.value)


def test_a_query_may_mention_a_password(project):
    query = "SELECT * FROM logins WHERE password = '' OR origin = 'http://a:b@example.com'"
    job, _ = load_job(project.job(source={"path": None, "database": "rows.duckdb", "query": query}))
    assert job.source.query == query


def test_a_secret_is_refused_in_a_setting_that_is_recorded(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunter2/@%")
    monkeypatch.setenv("WAREHOUSE", "postgresql://app:hunter2@db/prod")
    for text, setting in (("'${DB_PASSWORD}'", "query"), ("${WAREHOUSE}", "table"), ("${DB_PASSWORD}", "database")):
        with pytest.raises(UsageError, match="seems to be a secret") as raised:
            filled(text, setting)
        assert "hunter2" not in str(raised.value)
    assert filled("postgresql://app:${DB_PASSWORD}@db", "database") == "postgresql://app:hunter2%2F%40%25@db"


def test_an_address_shows_no_secret_as_text_in_a_dump_or_in_a_pickle():
    uri = "postgres://app:hunter2@db:5433,[::1]/prod?sslpassword=hunter2&host=%2Frun&password=hunter2"
    section = validated(Addresses, {"database": f"{uri}\n", "webhook": "https://hunter2.example/hunter2"}, "it")
    assert section.database == "postgresql://db:5433,[::1]/prod?host=/run"
    assert "hunter2" not in f"{section!r} {section.model_dump_json()} {pickle.dumps(section)}"
    for same in (section, copy.deepcopy(section), validated(Addresses, section.model_dump(), "it")):
        assert same.database.secret() == uri


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://app:x@hunter2@db/prod",
        "postgresql://app:1/hunter2@db/prod",
        "postgresql://app:hunter2/prod",
        "postgresql://app:hunter2%zz@db/prod",
        "postgresql://db:1?password=x@hunter2",
        "postgresql://db/prod?password=x&hunter2",
        "postgresql://db/prod&password=hunter2",
        "postgresql:/app:hunter2@db/prod",
        "postgresql+psycopg://app:hunter2@db/prod",
        "jdbc:postgresql://db/prod?password=hunter2",
        "host=db password=hunter2",
        "app:hunter2@db/prod",
        "https://[hunter2",
        ["postgresql://app:hunter2@db/prod"],
    ],
)
def test_a_malformed_address_is_refused_without_being_quoted(text):
    with pytest.raises(UsageError, match=r"(?s)database is not valid.*webhook is not valid") as raised:
        validated(Addresses, {"database": text, "webhook": text}, "it")
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_a_refused_connection_is_final_and_an_outage_may_pass(postgres, tmp_path):
    secret = "hunter" + "2"  # A traceback quotes the lines of this test.
    good = postgres.uri(user=f"postgres:{secret}")
    profile = tmp_path / "broken.toml"
    driver = pytest.importorskip("adbc_driver_postgresql")._driver_path()
    profile.write_text(
        f'profile_version = 1\ndriver = "{driver}"\n[Options]\nuri = "{postgres.uri(user=f"a:{secret}%zz")}"'
    )
    for uri, kind, reason in [
        (good.replace("/postgres?", "/absent?"), UsageError, "database does not exist"),
        (f"{good}&{secret}=1", UsageError, "invalid URI query parameter"),
        (f"profile://{profile}", UsageError, "invalid percent-encoded token"),
        (f"{good}&port=1", TryLaterError, "No such file"),  # The port only names a socket in the server's folder.
    ]:
        with pytest.raises(kind, match=reason) as raised, connect(database_named(uri)):
            pass
        assert secret not in "".join(traceback.format_exception(raised.value))
        assert raised.value.__context__ is None

    with connect(database_named(good)) as connection, connection.cursor() as cursor:
        for query, kind, reason in [
            ("SELECT * FROM absent", UsageError, 'Cannot read: relation "absent" does not exist.$'),
            ("SELECT 1 / (9999 - n) FROM generate_series(1, 9999) n", UsageError, "Cannot read: division by zero.$"),
            ("SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(9)::text", TryLaterError, "run again"),
        ]:
            with pytest.raises(kind, match=reason), translating("read"):
                cursor.execute(query).fetch_arrow_table()


@pytest.mark.parametrize(
    ("query", "value"),
    [
        ("SELECT /* /* nested */ it's */ '${TEXT}'", "it's"),
        ("SELECT -- it's\r'${TEXT}'", "it's"),
        ("SELECT $$'${TEXT}$$", "'it's"),
    ],
)
def test_a_quote_in_a_comment_or_between_dollars_opens_no_text(monkeypatch, query, value):
    monkeypatch.setenv("TEXT", "it's")
    assert duckdb.sql(filled(query, "query")).fetchall() == [(value,)]


def test_a_connection_string_with_a_password_is_refused_where_it_would_be_recorded(monkeypatch):
    monkeypatch.setenv("REMOTE", "host=db password=hunter2")
    with pytest.raises(UsageError, match="seems to be a secret") as raised:
        filled("SELECT * FROM dblink('${REMOTE}', 'TABLE t') AS t(n int)", "query")
    assert "hunter2" not in str(raised.value)
