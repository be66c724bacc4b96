"""Jobs to report on, for the tests of the report's data and of its page."""

import numpy as np
import polars as pl
from projects import NIGHTS, Project, command
from sklearn.ensemble import RandomForestClassifier

NIGHTLY_LABELS = {"path": "outcomes/day={partition}/*.parquet", "label": "outcome"}

# How each is shown, where that is not as it is.
ODD_NAMES = {
    "<script>window.ran=1</script>": None,
    "\"a\" & 'b' {{ 7 }}": None,
    r"$x$ $\nonsense{$": None,
    "_hidden": None,
    "解約 отток": None,
    'url(#a) id="a"': None,
    "bell\x07\n\u202e": r"bell\x07\n\u202e",
}
ODD_JOB, ODD_PARTITION, ODD_REJECT = "<img src=x onerror=alert(1)>", "</title><i>'$p$", "</td><script>"


def run_night(project, day, rows, labels="true", **changes):
    """`labels` are "true", "wrong" or None."""
    project.write_night(day, rows.drop("outcome"))
    if labels:
        outcome = pl.col("outcome").shuffle(0) if labels == "wrong" else "outcome"
        project.write_night(day, rows.select("customer_id", outcome), "outcomes")
    return project.run(day, **{"source": NIGHTS | {"segments": ["region"]}, "labels": NIGHTLY_LABELS} | changes)


def project_with_classes(folder, names, rows_each=60):
    """Each class overlaps the next, and the segment `region` has the same names."""
    generator = np.random.default_rng(0)
    places = generator.permutation(np.arange(3 * rows_each * len(names)) % len(names))
    table = pl.DataFrame(
        {
            "customer_id": np.arange(len(places)),
            "x": places + generator.normal(0, 0.4, len(places)),
            "region": pl.Series(names).gather(generator.permutation(places)),
            "outcome": pl.Series(names).gather(places),
        }
    )
    forest = RandomForestClassifier(10, random_state=0)
    return Project.create(folder, table, ["x"], (len(places) // 3,) * 2, forest)


def odd_project(folder):
    project = project_with_classes(folder, list(ODD_NAMES))
    spoilt = pl.when(pl.int_range(pl.len()) == 0).then(pl.lit(ODD_REJECT)).otherwise(pl.col("x").cast(pl.String))
    project.write_source(project.source.drop("outcome").with_columns(x=spoilt))
    labels = {"path": "outcomes.parquet", "label": "outcome", "timeless": True}
    job = {"name": ODD_JOB, "labels": labels, "source": {"segments": ["region"]}, "checks": {"max_rejected": 0.1}}
    for partition in ("first", ODD_PARTITION):
        project.run(partition, credal={"discard": 0}, **job)
    return project


def write_report(project, *options):
    page = project.folder / "report.html"
    result = command("report", project.folder / "job.toml", "-o", page, *options)
    assert result.exit_code == 0, result.stderr
    return page
