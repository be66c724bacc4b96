"""The analysts' views and the example queries, against answers counted in Python from the predictions."""

import itertools
import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from statistics import mean

import duckdb
import numpy as np
import polars as pl
import pytest
from projects import CLASSES, FEATURES, LABELS, Project, command, customers
from scipy.stats import binomtest
from sklearn.ensemble import RandomForestClassifier

import batchcredal

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted(ROOT.glob("sql/examples/*.sql"))
CONTRACT = json.loads((ROOT / "schemas/tables.json").read_text())
DAYS = ["2027-01-01", "2027-01-02", "2027-01-03"]


class Nights:
    """Three nights, the last published first and the second twice. The last has no labels, and some rejects."""

    def __init__(self, project):
        self.project, self.alerts, source = project, {}, project.source
        rows = {DAYS[0]: source[:250], DAYS[1]: source[20:280], DAYS[2]: source[40:]}
        rows[DAYS[2]] = rows[DAYS[2]].with_columns(pl.col("spend") + 0.7, pl.col("age").replace(0.0, float("inf")))
        rows[DAYS[2]].write_parquet(project.folder / "last.parquet")
        labels = pl.concat(rows[day].with_columns(day=pl.lit(day)) for day in DAYS[:2])
        labels.write_parquet(project.folder / "outcomes.parquet")
        settings = {"labels": LABELS | {"partition_column": "day"}, "checks": {"max_rejected": 0.2}}
        settings["automation"] = {"max_error": 0.35, "audit": 0.5}
        for day in [DAYS[2], DAYS[1], *DAYS[:2]]:
            project.write_source(rows[day])
            run = project.run(day, force=True, source={"segments": ["region"]}, credal={"discard": 0.4}, **settings)
            self.alerts[day] = len(run.alerts)
        stored = project.table("FROM predictions ORDER BY customer_id").join(
            source["customer_id", "outcome"], on="customer_id"
        )
        self.rows = {day: stored.filter(partition_id=day).to_dicts() for day in DAYS}
        self.latest, self.labelled = self.rows[DAYS[2]], self.rows[DAYS[0]] + self.rows[DAYS[1]]
        self.rejected = len(rows[DAYS[2]]) - len(self.latest)


@pytest.fixture(scope="module", params=["database", "directory"])
def nights(request, template, tmp_path_factory):
    return Nights(template.copy_to(tmp_path_factory.mktemp("nights"), request.param))


def last_night(nights):
    return [(DAYS[2], "finished", None, 260, 260 - nights.rejected, nights.rejected, True, nights.alerts[DAYS[2]])]


def automation(nights):
    for day, name in itertools.product(reversed(DAYS), CLASSES):
        wrong = [row["outcome"] != name for row in nights.rows[day] if row["automate"] and row["prediction"] == name]
        measured = (0, None, None)
        if wrong and day != DAYS[2]:
            measured = (
                len(wrong),
                mean(wrong) * 1.0,
                binomtest(sum(wrong), len(wrong)).proportion_ci(method="wilson").high,
            )
        yield day, name, len(wrong), len(wrong) / len(nights.rows[day]), *measured, 0.35


def precision(nights):
    for name in CLASSES:
        groups = [
            [row for row in nights.labelled if row["prediction"] == name],
            [row for row in nights.labelled if row["conformal_set"] == [name]],
            [row for row in nights.labelled if row["prediction"] == name and row["automate"]],
        ]
        yield name, *(mean(float(row["outcome"] == name) for row in rows) if rows else None for rows in groups)


def coverage_by(nights, column):
    groups = [
        (value, [row for row in nights.labelled if row[column] == value])
        for value in {row[column] for row in nights.labelled}
    ]
    found = [(value, len(rows), mean(row["outcome"] in row["conformal_set"] for row in rows)) for value, rows in groups]
    return sorted(found, key=lambda group: group[2])


def under_covered_classes(nights):
    return [(*group, 0.9) for group in coverage_by(nights, "outcome") if group[2] < 0.9]


def under_covered_regions(nights):
    return coverage_by(nights, "region")


def not_ruled_out(nights):
    rows = [row for row in nights.latest if row["prediction"] != "leaves" and "leaves" in row["conformal_set"]]
    found = [(row["customer_id"], row["prediction"], row["conformal_set"], row["probabilities"][0]) for row in rows]
    return sorted(found, key=lambda row: (-row[3], row[0]))[:100]


def review_queue(nights):
    shown = ["customer_id", "prediction", "conformal_set", "credal_set"]
    found = [(*map(row.get, shown), 1 - max(row["probabilities"])) for row in nights.latest if not row["automate"]]
    return sorted(found, key=lambda row: (-row[4], row[0]))[:50]


def confused_classes(nights):
    pairs = Counter(pair for row in nights.latest for pair in itertools.combinations(row["credal_set"], 2))
    return sorted(
        ((*pair, rows, rows / len(nights.latest)) for pair, rows in pairs.items()), key=lambda row: (-row[2], row)
    )


def doubt_over_time(nights):
    for day in DAYS:
        yield day, *(mean(len(row[name]) for row in nights.rows[day]) for name in ("credal_set", "conformal_set"))


def changed_overnight(nights):
    before, after = ({row["customer_id"]: row["prediction"] for row in nights.rows[day]} for day in DAYS[1:])
    moves = Counter((before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key))
    return sorted(
        ((*move, count) for move, count in moves.items()), key=lambda row: (-row[2], row[0] or "~", row[1] or "~")
    )


def worth_an_offer(nights):
    vertices = nights.project.table(f"FROM vertices WHERE partition_id = '{DAYS[2]}'").rows_by_key(
        "customer_id", named=True
    )
    payoffs = {
        key: [
            sum(p * gain for p, gain in zip(vertex["probabilities"], [80, 20, -10, -10], strict=True)) for vertex in own
        ]
        for key, own in vertices.items()
    }
    found = [(key, min(own), max(own)) for key, own in payoffs.items() if min(own) > 0]
    return sorted(found, key=lambda row: (-row[1], row[0]))[:100]


def expected_counts(nights):
    for place, name in enumerate(CLASSES):
        surely = sum(row["lower_probabilities"][place] > 0.5 for row in nights.latest)
        possibly = sum(name in row["conformal_set"] for row in nights.latest)
        yield name, surely, sum(row["probabilities"][place] for row in nights.latest), possibly


def worth_of_hesitating(nights):
    for day in DAYS[:2]:
        rows = [row for row in nights.rows[day] if len(row["credal_set"]) > 1]
        guess = mean(row["outcome"] == row["prediction"] for row in rows)
        yield (
            day,
            guess,
            mean(row["outcome"] in row["credal_set"] for row in rows),
            mean(len(row["credal_set"]) for row in rows),
        )


def another_coverage(nights):
    project = nights.project
    scorer = batchcredal.Scorer.from_model(
        project.folder / "model", project.holdout, "outcome", coverage=0.97, empty="keep", max_rejected=1
    )
    scored = scorer.score(pl.read_parquet(project.folder / "last.parquet"), keep=["customer_id"])
    return pl.DataFrame(scored)["customer_id", "conformal_set"].drop_nulls().rows()


def rejected_rows(nights):
    return [("age", "infinite or too large", nights.rejected, "inf")]


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda file: file.stem)
def test_an_example_query_answers_its_question(nights, example):
    query, expected = example.read_text(), list(globals()[example.stem[3:]](nights))
    assert re.match(r"-- [^\n]*\?", query) and expected
    printed = json.loads(command("sql", nights.project.folder / "job.toml", "-", "--json", stdin=query).stdout)
    rounded = [[pytest.approx(value) if isinstance(value, float) else value for value in row] for row in expected]
    assert [list(row.values()) for row in printed] == rounded


def test_the_tables_are_those_of_the_contract_and_all_have_comments(nights):
    columns = nights.project.table(
        "SELECT table_name, column_name, data_type, comment FROM duckdb_columns() "
        "WHERE NOT internal AND table_name[1] <> '_' ORDER BY column_index"
    ).rows_by_key("table_name")
    assert columns.keys() == CONTRACT["tables"].keys()
    for name, table in CONTRACT["tables"].items():
        own = [("customer_id", "BIGINT", "The job's key, from the source.")] * table["has_key"]
        own += [("region", "VARCHAR", "Carried from the source.")] * table["has_kept_columns"]
        ours = [(c["name"], c["type"].replace("CLASS", "VARCHAR"), c["description"]) for c in table["columns"]]
        assert columns[name] == own + ours
    described = nights.project.sql(
        "SELECT view_name, comment FROM duckdb_views() UNION SELECT table_name, comment FROM duckdb_tables() "
        "UNION SELECT function_name, comment FROM duckdb_functions() WHERE NOT internal"
    )
    expected = {name: table["description"] for name, table in CONTRACT["tables"].items()} | CONTRACT["macros"]
    assert expected.items() <= set(described)


@pytest.mark.slow
@pytest.mark.skipif("OLD_DUCKDB" not in os.environ, reason="`make test` installs DuckDB 1.4 and sets OLD_DUCKDB")
def test_every_view_and_macro_gives_the_same_under_another_name_and_in_duckdb_1_4(nights):
    script = """if True:
        import sys, duckdb
        file, place, *tables = sys.argv[1:]
        connection = duckdb.connect() if place else duckdb.connect(file, read_only=True)
        if place:
            connection.execute("CREATE TABLE runs (x INT); CREATE TABLE partitions (x INT)")
            connection.execute(f"ATTACH '{file}' AS other (READ_ONLY)")
        lower, upper, one = (f"{place}{n}expectation(probabilities, [1, 0, 0, 2])" for n in ("lower_", "upper_", ""))
        macros = f"SELECT {lower}, {upper}, max({one}) FROM {place}vertices GROUP BY customer_id"
        for query in [macros, *(f"FROM {place}{table}" for table in tables)]:
            print(sorted(map(repr, connection.execute(query).fetchall())))"""

    def read(place, **environment):
        call = [sys.executable, "-c", script, nights.project.results, place, *CONTRACT["tables"]]
        return subprocess.check_output(call, env=os.environ | environment, text=True).splitlines()

    assert read("") == read("other.") == read("other.", PYTHONPATH=os.environ["OLD_DUCKDB"])


def test_class_probabilities_are_the_predictions_without_lists(nights):
    flat = nights.project.table("FROM class_probabilities WHERE is_latest ORDER BY customer_id, position")
    lists = {"probability": "probabilities", "reference_probability": "reference"}
    lists |= {"lower_probability": "lower_probabilities", "upper_probability": "upper_probabilities"}
    for column, name in lists.items():
        assert flat[column].to_list() == [value for row in nights.latest for value in row[name]]
    for column, name in {"in_credal_set": "credal_set", "in_conformal_set": "conformal_set"}.items():
        assert flat[column].to_list() == [own in row[name] for row in nights.latest for own in CLASSES]
    assert flat.filter("is_prediction")["class"].to_list() == [row["prediction"] for row in nights.latest]


def test_the_review_queue_counts_each_rows_candidates_and_margin(nights):
    rows = {row["customer_id"]: row for row in nights.latest}
    for key, *found in nights.project.sql("SELECT customer_id, candidates, margin FROM review_queue WHERE is_latest"):
        second, first = np.sort(np.float32(rows[key]["probabilities"]))[-2:]
        assert found == [len({*rows[key]["credal_set"], *rows[key]["conformal_set"]}), first - second]


def test_any_two_partitions_can_be_compared(nights):
    def answers(day):
        return {
            row["customer_id"]: (row["prediction"], row["credal_set"], row["conformal_set"]) for row in nights.rows[day]
        }

    before, after, expected = answers(DAYS[0]), answers(DAYS[2]), {}
    for key in before | after:
        if key not in before or key not in after:
            expected[key] = "new" if key in after else "gone"
        elif before[key] != after[key]:
            expected[key] = "sets" if before[key][0] == after[key][0] else "prediction"
    pair = f"partition_id = '{DAYS[2]}' AND earlier_partition_id = '{DAYS[0]}'"
    assert dict(nights.project.sql(f"SELECT customer_id, change FROM changes_between WHERE {pair}")) == expected
    assert (len(set(expected.values())), nights.project.sql(f"FROM changes WHERE {pair}")) == (4, [])


def test_the_dbt_project_names_real_tables_and_its_model_runs(nights):
    sources = re.findall(r"^ {6}- name: (\w+)", (ROOT / "jobs/dbt/models/sources.yml").read_text(), re.MULTILINE)
    assert set(sources) == {name for name in CONTRACT["tables"] if not name.endswith("_history")}
    model = (ROOT / "jobs/dbt/models/nightly_automation.sql").read_text()
    model = re.sub(r"{{ (?:source\('batchcredal', '(\w+)'\)|config.*) }}", lambda found: found[1] or "", model)
    assert sorted(row[:3] for row in nights.project.sql(model)) == sorted(row[:3] for row in automation(nights))


@pytest.mark.slow
@pytest.mark.both_stores
def test_users_text_and_names_stay_what_they_are_in_every_view(tmp_path, store):
    classes = ["<script>alert(1)</script>", "it's", 'a "b"; DROP TABLE runs; --', "{x}"]
    names = ["class", "source_class", "rows", "margin", "change", "is_latest", "method", "it's {odd}"]
    table = customers(500).with_columns(
        pl.col("outcome").replace(CLASSES, classes), **dict.fromkeys(names, pl.lit("mine"))
    )
    project = Project.create(tmp_path, table, FEATURES, (200, 200), RandomForestClassifier(9, random_state=0))
    project.store = store
    for day, costs in [("1", {}), ("2", {classes[1]: {classes[2]: 9}})]:
        project.run(
            day, source={"key": ["customer_id", *names[4:]], "keep": names[:4]}, credal={"discard": 0.1, "costs": costs}
        )
    for name in CONTRACT["tables"]:
        project.sql(f"FROM {name}")
    assert project.sql(
        "SELECT DISTINCT class, source_source_class, source_class FROM class_probabilities ORDER BY 1"
    ) == [(name, "mine", "mine") for name in sorted(classes)]
    assert project.sql("SELECT DISTINCT source_change, source_is_latest, is_latest FROM changes") == [
        ("mine", "mine", True)
    ]
    assert {name for pair in project.sql("SELECT class, other_class FROM confusions") for name in pair} == set(classes)


def test_a_users_own_macro_is_never_replaced(project):
    project.execute("CREATE MACRO expectation(x) AS 42", "scores.duckdb")
    with pytest.raises(batchcredal.UsageError, match='already has "expectation"'):
        project.run()
    with duckdb.connect(project.results) as connection:
        assert connection.execute("SELECT expectation(1)").fetchall() == [(42,)]
