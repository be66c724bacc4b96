import numpy as np
import polars as pl
import pytest
from projects import CLASSES, FEATURES, LABELS, Project, answer, command, customers
from scipy.stats import betabinom, binomtest, fisher_exact
from sklearn.ensemble import RandomForestClassifier

from batchcredal.monitoring.significance import Comparison, jumped, moved

ALERTS = "SELECT kind, method, class FROM alerts ORDER BY ALL"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    forest = RandomForestClassifier(20, min_samples_leaf=2, random_state=0)
    return Project.create(tmp_path_factory.mktemp("larger"), customers(6000), FEATURES, (1000, 2000), forest)


def mislabel(project, name):
    """Rows of every class get this label, so that its sets seldom hold it."""
    wrong = pl.when(pl.int_range(pl.len()) % 2 == 0).then(pl.lit(name)).otherwise("outcome")
    project.source.with_columns(outcome=wrong).write_parquet(project.folder / "outcomes.parquet")


@pytest.mark.slow
@pytest.mark.both_stores
def test_a_shift_exits_4_before_any_label_and_a_blind_retry_exits_0(project):
    assert command("run", project.job(), "--partition", "2027-01-01").exit_code == 0
    project.write_source(project.source.with_columns(pl.col(FEATURES) / 4))
    result = command("run", project.job(), "--partition", "2027-01-02")
    assert (result.exit_code, "Alert in partition 2027-01-02: " in result.stderr) == (4, True)
    assert {"set_size", "class_share"} <= {kind for kind, *_ in project.sql(ALERTS)}
    ((observed, counted),) = project.sql(
        "SELECT observed, avg((prediction = class)::INT) FROM alerts JOIN predictions USING (run_id) "
        "WHERE kind = 'class_share' GROUP BY observed ORDER BY 1 LIMIT 1"
    )
    assert observed == pytest.approx(counted)
    assert command("run", project.job(), "--partition", "2027-01-02").exit_code == 0
    assert len(answer("status", project.job())["alerts"]) == len(project.sql(ALERTS))
    project.write_source(project.source)
    assert command("run", project.job(), "--partition", "2027-01-02").exit_code == 0
    assert project.sql(ALERTS) == []


def test_sets_that_reach_no_threshold_are_an_alert(project):
    project.write_source(project.source.with_columns(pl.col(FEATURES) / 4))
    assert "empty_sets" in [alert.kind for alert in project.run(conformal={"coverage": 0.6}).alerts]


@pytest.mark.slow
@pytest.mark.both_stores
def test_low_coverage_fires_once_and_corrected_labels_clear_it(project):
    project.run()
    job = project.job(labels=LABELS)
    mislabel(project, "pauses")
    assert command("evaluate", job).exit_code == 4
    assert project.sql(ALERTS) == [("coverage", "conformal", "pauses"), ("coverage", "conformal", None)]
    pl.read_parquet(project.folder / "outcomes.parquet")[9:].write_parquet(project.folder / "outcomes.parquet")
    assert command("evaluate", job).exit_code == 0
    measured = (
        "SELECT abs(observed - coverage) < 1e-9, expected FROM alerts JOIN coverage USING (run_id, method, class)"
    )
    assert project.sql(measured) == [(True, 0.9)]
    project.source.write_parquet(project.folder / "outcomes.parquet")
    assert command("evaluate", job).exit_code == 0
    assert project.sql("SELECT count(*), count(cleared_at), (SELECT count(*) FROM alerts) FROM alert_history") == [
        (2, 2, 0)
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"conformal": {"per_class": False}}, [("conformal", None)]),
        ({"credal": {"tune": "coverage"}}, [("conformal", "pauses"), ("conformal", None), ("credal", None)]),
        ({"alerts": {"coverage": False}}, []),
        ({"calibration": None, "credal": {"discard": 0.9}}, []),
    ],
)
def test_only_what_was_promised_is_checked(project, settings, expected):
    mislabel(project, "pauses")
    project.run(labels=LABELS, **settings)
    assert project.sql("SELECT method, class FROM alerts ORDER BY ALL") == expected


@pytest.mark.slow
@pytest.mark.parametrize("classes", [[True, False, True, False], [1.0, 2.0, 3.0, 1e15]])
def test_an_alerts_class_keeps_its_type(tmp_path, classes):
    table = customers(2000).with_columns(pl.col("outcome").replace_strict(CLASSES, classes))
    project = Project.create(tmp_path, table, FEATURES, (500, 700), RandomForestClassifier(20, random_state=0))
    mislabel(project, classes[3])
    project.run(labels=LABELS)
    assert project.sql("SELECT class FROM alerts WHERE class IS NOT NULL") == [(classes[3],)]


@pytest.mark.slow
def test_volume_is_an_alert_only_where_no_recent_night_is_like_it(project):
    def fires(day, rows):
        project.write_source(project.source[:rows])
        return [alert.kind for alert in project.run(f"2027-01-{day:02}").alerts] == ["volume"]

    nights = [(1, 1000), (2, 1900), (3, 300), (4, 1000), (10, 280), (11, 20), (11, 21)]
    assert [fires(*night) for night in nights] == [False, False, True, False, False, True, True]


@pytest.mark.slow
def test_a_job_on_its_own_training_rows_raises_no_alert(tmp_path):
    coarse = customers(6000).drop("customer_id").with_columns((pl.col(FEATURES) / 2).round())
    coarse.write_parquet(tmp_path / "rows.parquet")
    rows = tmp_path / "rows.parquet"
    command("train", rows, "--label", "outcome", "--trees", "20", "--score", rows, "-o", tmp_path / "churn")
    assert command("run", tmp_path / "churn/job.toml").exit_code == 0
    counted = answer("sql", tmp_path / "churn/job.toml", "SELECT rows_in_calibration AS n FROM evaluations")
    assert counted == [{"n": len(pl.read_parquet(tmp_path / "churn/calibration.parquet"))}]


def test_the_p_values_are_those_of_the_textbook_laws():
    assert Comparison(90, 300, 0.2, 500, "rise").p_value() == pytest.approx(
        fisher_exact([[90, 210], [100, 400]], "greater").pvalue
    )
    assert Comparison(30, 300, 0.2, 500).p_value() == pytest.approx(
        2 * fisher_exact([[30, 270], [100, 400]], "less").pvalue
    )
    # A threshold of rank r among n rows is missed at a rate that follows Beta(r, n + 1 - r).
    assert Comparison(150, 1000, 0.1, 200, "rise").p_value() == pytest.approx(betabinom.sf(149, 1000, 21, 180))


@pytest.mark.parametrize(("rows", "calibration_rows"), [(10**7, 300), (200, 10**5), (3000, 3000)])
def test_chance_alone_seldom_raises_an_alert_among_many_checks(rows, calibration_rows):
    rng, nights = np.random.default_rng(0), 0
    for _ in range(600):
        shares = rng.dirichlet(np.full(30, 0.5))
        counts = zip(rng.multinomial(rows, shares), rng.multinomial(calibration_rows, shares), strict=True)
        checks = [Comparison(int(own), rows, other / calibration_rows, calibration_rows) for own, other in counts]
        nights += bool(moved(checks, min_effect=0))
    assert nights <= 1


def test_a_tiny_effect_on_a_huge_table_is_no_alert_but_a_rare_class_that_triples_is():
    assert not moved([Comparison(52 * 10**8, 10**10, 0.5, 10**7)], min_effect=0.1)
    assert moved([Comparison(56 * 10**8, 10**10, 0.5, 10**7)], min_effect=0.1)
    assert moved([Comparison(3000, 10**5, 0.01, 10**4)], min_effect=0.1)
    assert (jumped(3, [9, 8], 2), jumped(300, [900, 800], 2) < 1e-9) == (None, True)


@pytest.mark.parametrize(("hits", "exact"), [(25, 24), (24 + 1e-12, 24), (-1e-12, 0)])
def test_an_estimated_count_beyond_its_rows_is_judged_as_the_nearest_possible_one(hits, exact):
    assert moved([Comparison(hits, 24, 0.5, 400)], 0) == moved([Comparison(exact, 24, 0.5, 400)], 0) != {}


@pytest.mark.parametrize(
    ("hits", "rows", "baseline_hits", "baseline_rows"),
    [
        (3, 5, 0, 9),
        (0, 7, 3, 4),
        (60, 60, 2, 50),
        (130, 900, 300, 3000),
        (104_000, 10**6, 400, 4000),
        (5, 10**6, 90, 10**6),
    ],
)
def test_the_p_value_is_that_of_scipys_fisher_test(hits, rows, baseline_hits, baseline_rows):
    expected = fisher_exact([[hits, rows - hits], [baseline_hits, baseline_rows - baseline_hits]], "greater").pvalue
    found = Comparison(hits, rows, baseline_hits / baseline_rows, baseline_rows, "rise").p_value()
    assert found == pytest.approx(expected, rel=1e-6, abs=0)


def test_the_p_value_of_a_jump_is_that_of_scipys_binomial_test():
    assert jumped(20, [90], 2) == pytest.approx(binomtest(20, 110).pvalue, rel=1e-9, abs=0)
