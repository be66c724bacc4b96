"""Thresholds that follow late labels."""

import numpy as np
import polars as pl
import pytest
import reference
from drifting import day, deliver, draw, drifting_project, settings
from projects import answer, command
from reports import write_report

import batchcredal

ADAPT = {"adapt": True, "window": 2}


@pytest.fixture
def project(tmp_path, store):
    return drifting_project(tmp_path, store)


def run(project, number, force=False, progress=None, conformal=ADAPT, **changes):
    return project.run(day(number), force, progress, **settings(conformal=conformal, **changes))


def thresholds(project, number):
    query = f"FROM calibration JOIN partitions USING (calibration_id) WHERE partition_id = '{day(number)}'"
    return project.sql(f"SELECT round(threshold * 1e7::DOUBLE), level, rows {query} ORDER BY group_name, position")


@pytest.mark.slow
@pytest.mark.both_stores
@pytest.mark.parametrize("groups", [[], ["region"]])
def test_each_nights_thresholds_are_the_literal_ones_from_the_labels_that_had_come(project, groups):
    cells = [(region, k) for region in (["north", "south"] if groups else [None]) for k in (0, 1)]

    def scores(rows, region, k):
        own = rows.filter(
            pl.col("outcome") == ["no", "yes"][k], pl.lit(not region) | (pl.col("region") == (region or ""))
        )
        return [round(value * 1e7) for value in own["first"].arr.get(k)]

    nights, earlier = [], {cell: [] for cell in cells}
    for number, size in enumerate([70, 900, 1500, 900, 100, 100], 1):
        nights.append(draw(size, number, scrambled=0.2))
        deliver(project, number, nights[-1], labelled=False)
        if number > 2:  # The labels of the night before are still awaited, and `evaluate` is never called.
            deliver(project, number - 2, nights[-3])
        run(project, number, conformal=ADAPT | {"groups": groups})
        for cell, (threshold, level, _) in zip(cells, thresholds(project, number), strict=False):
            expected = reference.adapted_threshold(
                scores(project.holdout, *cell), earlier[cell][: max(0, number - 2)], 0.9, 2
            )
            assert (threshold, level) == pytest.approx(expected, abs=1e-9)
            earlier[cell].append((scores(nights[-1], *cell), threshold))
    assert level < 0.1


@pytest.mark.slow
@pytest.mark.both_stores
def test_later_labels_retries_backfills_and_pruning_leave_thresholds_as_they_were(project, tmp_path_factory):
    for number in (1, 3, 4):
        deliver(project, number, draw(800, number, scrambled=0.3))
        run(project, number)
    before = {number: thresholds(project, number) for number in (1, 3, 4)}
    assert before[1] != before[3] != before[4]
    deliver(project, 2, draw(800, 2))
    run(project, 2)
    assert [rows for *_, rows in thresholds(project, 2)] == [rows for *_, rows in before[3]]  # Both saw night 1 alone.
    project.write_night(day(1), draw(800, 1)["customer_id", "outcome"], "outcomes")
    assert "No partition is new" in command("run", project.folder / "job.toml", "--pending").stdout
    assert run(project, 3).skipped
    for number in (1, 3, 4):
        run(project, number, force=True)
        assert thresholds(project, number) == before[number]

    command("evaluate", project.folder / "job.toml")
    deliver(project, 5, draw(800, 5))
    upcoming = answer("calibrate", project.folder / "job.toml", "--partition", day(5), "--no-compare")["thresholds"]
    assert command("prune", project.folder / "job.toml", "--partition", day(1), "--partition", day(4)).exit_code == 0
    run(project, 5)
    assert [(own["level"], own["rows"]) for own in upcoming] == [own[1:] for own in thresholds(project, 5)]


@pytest.mark.slow
def test_a_checkpoint_from_before_new_labels_is_not_mixed_with_the_new_thresholds(project):
    first, second = draw(1500, 1, scrambled=0.5), draw(600, 2)
    deliver(project, 1, first, labelled=False)
    run(project, 1)
    deliver(project, 2, second)
    runtime = {"chunk_rows": 100, "checkpoint_every": 0}

    def stop(done, _total):
        if done >= 300:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(project, 2, progress=stop, runtime=runtime)
    deliver(project, 1, first)
    run(project, 2, runtime=runtime)
    stored = project.predictions().filter(partition_id=day(2))["conformal_set"].to_list()
    scorer = batchcredal.Scorer.from_job(project.folder / "job.toml", day(2))
    assert (stored, thresholds(project, 1) != thresholds(project, 2)) == (
        scorer.score(second)["conformal_set"].to_pylist(),
        True,
    )


@pytest.mark.slow
def test_labels_of_reviewed_rows_alone_change_nothing_and_an_audit_is_thinned_to_a_fair_sample(project):
    rows = draw(20_000, 1)
    deliver(project, 1, rows, labelled=False)
    automation = {"audit": 0.1}
    run(project, 1, automation=automation)
    for number, views in ((2, ["review_queue"]), (3, ["review_queue", "audit_sample"])):
        keys = project.table(
            " UNION ".join(f"SELECT customer_id FROM {view} WHERE partition_id = '{day(1)}'" for view in views)
        )
        project.write_night(day(1), rows.join(keys, "customer_id", how="semi"), "outcomes")
        deliver(project, number, draw(50, number), labelled=False)
        run(project, number, automation=automation)
    assert thresholds(project, 1) == thresholds(project, 2) != thresholds(project, 3)
    sample = project.table("FROM adapt_history")
    assert len(sample) == pytest.approx(2000, rel=0.1)
    assert sample["probabilities"].list.max().mean() == pytest.approx(rows["first"].arr.max().mean(), abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("decimals", "most"), [(6, 0.115), (0, 0.15)])
def test_the_level_of_an_accurate_model_does_not_climb_through_filled_sets_or_ties(project, decimals, most):
    def accurate(seed):
        rng = np.random.default_rng(seed)
        chance = np.abs(rng.integers(2, size=2000) - rng.uniform(0, 0.04, 2000))
        both = np.column_stack([1 - chance, chance]).round(decimals)
        return draw(2000, seed).with_columns(
            first=both, second=both, outcome=np.where(rng.random(2000) < chance, "yes", "no")
        )

    accurate(0).write_parquet(project.folder / "holdout.parquet")
    for number in range(1, 8):
        deliver(project, number, accurate(number))
        automated = run(project, number).rows_automated
    assert max(level for _, level, _ in thresholds(project, 7)) <= most and automated > 1700


@pytest.mark.slow
def test_partitions_that_are_not_times_keep_the_order_of_their_first_runs(project):
    job = settings(conformal=ADAPT)
    for seed, name in enumerate(["north", "west", "east"], 1):
        project.write_night(name, draw(800, seed, 0.4).drop("outcome"))
        project.write_night(name, draw(800, seed, 0.4)["customer_id", "outcome"], "outcomes")
        project.run(name, **job)
    query = "SELECT threshold FROM calibration JOIN partitions USING (calibration_id) ORDER BY partition_id, position"
    before = project.sql(query)
    for name in ["north", "east", "west"]:
        project.run(name, automation={"max_error": 0.1}, **job)
    assert project.sql(query) == before


def test_the_calibration_rows_may_be_in_the_stores_own_file(project):
    project.execute("CREATE TABLE held AS FROM 'holdout.parquet'", "scores.duckdb")
    deliver(project, 1, draw(100, 1))
    run(project, 1, calibration={"path": None, "database": "scores.duckdb", "table": "held"})
    assert command("check", project.folder / "job.toml").exit_code == 0


def test_a_new_model_starts_afresh(project):
    deliver(project, 1, draw(1500, 1, scrambled=0.5))
    run(project, 1)
    deliver(project, 2, draw(100, 2))
    run(project, 2, members={"columns": ["second", "first"], "classes": ["no", "yes"]})
    assert thresholds(project, 2) == thresholds(project, 1)


@pytest.mark.slow
def test_a_decayed_model_keeps_its_promise_with_larger_sets_and_says_so_once(project):
    for number in range(1, 7):
        deliver(project, number, draw(2000, number, scrambled=0.4 * (number > 1)))
    fixed = command("run", project.job(**settings(output={"database": "fixed.duckdb"})), "--pending")
    assert "adapt = true under [conformal]" in fixed.stderr
    kinds = [alert.kind for number in range(1, 7) for alert in run(project, number).alerts]
    assert kinds.count("growing_sets") == 1
    last = "SELECT min(coverage) FROM coverage WHERE method = 'conformal' AND class NOT NULL AND run_id = 6"
    assert project.sql(last, "fixed.duckdb")[0][0] < 0.8 and project.sql(last)[0][0] > 0.89
    wrong = f"SELECT sum(errors), sum(labelled) FROM automation_outcomes WHERE partition_id = '{day(6)}'"
    assert project.sql(wrong, "fixed.duckdb")[0][0] > 100 and project.sql(wrong) == [(0, 0)]
    page = write_report(project).read_text(encoding="utf-8")
    assert "Threshold of yes" in page and "Mean size over time" in page
    assert "which was set to miss" in command("explain", project.folder / "job.toml", "--key", 6 * 10**6).stdout


def test_a_job_that_adapts_needs_a_partition(project):
    result = command("run", project.job(**settings(conformal=ADAPT)))
    assert (result.exit_code, "Name this one with --partition" in result.stderr) == (2, True)
