"""Check the promise within groups over many splits of adult, and what adapting costs where nothing drifts."""

import argparse
import logging
import tempfile
from pathlib import Path

import pandas as pd
import polars as pl
import tomli_w
from nightly_job import NightlyJob
from nights import Nights

import batchcredal
from batchcredal.decide.conformal import rows_needed

COVERAGE = 0.9
GROUPS = ["sex", "race"]
TRAINING_ROWS = 20_000
CALIBRATION_ROWS = 8_000
NIGHTS = 60
NIGHTLY_ROWS = 1_000


def groups(file: Path, folder: Path, splits: int) -> None:
    """The forest runs once. Its mean then stands in as one member, which gives the same conformal sets."""
    table = pd.read_parquet(file).drop(columns="split").sample(frac=1, random_state=0)
    held_out = table[TRAINING_ROWS:]
    nights = NightlyJob(folder, table[:TRAINING_ROWS], held_out)
    scorer = batchcredal.Scorer.from_job(nights.file("forest"))
    rows = pl.DataFrame(scorer.score(held_out, keep=[*GROUPS, "label"])).select(
        *GROUPS, "label", member="probabilities"
    )
    job = folder / "members.toml"
    members = {"columns": ["member"], "classes": scorer.classes}
    print(
        "| thresholds | cells | lowest mean coverage | its cell | cells over 3 standard errors low |\n"
        + "|---" * 5
        + "|"
    )
    for title, conformal in {"for each class": {}, "with groups": {"groups": GROUPS}}.items():
        settings = {"name": "groups", "members": members, "source": {"path": "none"}, "credal": {"discard": 0}}
        job.write_text(
            tomli_w.dumps(
                settings
                | {
                    "calibration": {"path": "drawn.parquet", "label": "label"},
                    "conformal": conformal | {"empty": "keep"},
                }
            )
        )
        found = []
        for seed in range(splits):
            shuffled = rows.sample(fraction=1, shuffle=True, seed=seed)
            calibration, test = shuffled[:CALIBRATION_ROWS], shuffled[CALIBRATION_ROWS:]
            calibration.write_parquet(folder / "drawn.parquet")
            scored = pl.DataFrame(batchcredal.Scorer.from_job(job).score(test, keep=[*GROUPS, "label"]))
            enough = calibration.group_by(*GROUPS, "label").len().filter(pl.col("len") >= rows_needed(COVERAGE))
            held = scored.group_by(*GROUPS, "label").agg(
                held=pl.col("conformal_set").list.contains(pl.col("label")).mean()
            )
            found.append(held.join(enough, [*GROUPS, "label"], how="semi"))
        cells = (
            pl.concat(found)
            .group_by(*GROUPS, "label")
            .agg(pl.col("held").mean(), error=pl.col("held").std() / pl.len().sqrt())
        )
        worst = cells.sort("held").row(0)
        low = (cells["held"] + 3 * cells["error"] < COVERAGE).sum()
        print(
            f"| {title} | {len(cells)} | {worst[3]:.1%} ± {worst[4]:.1%} | {', '.join(worst[:3])} | {low} |", flush=True
        )


def no_drift(file: Path, folder: Path, _splits: int) -> None:
    nights = Nights(file, folder, 0, 4000)
    jobs = {name: nights.job.file(name, conformal={"adapt": name == "adapting"}) for name in ("fixed", "adapting")}
    for night in range(1, NIGHTS + 1):
        day = nights.arrive(night, NIGHTLY_ROWS)
        for job in jobs.values():
            batchcredal.run_job(job, day)
    nights.job.deliver_labels()
    query = (
        "SELECT avg(mean_size), avg(coverage), (SELECT count(*) FROM alerts) FROM coverage WHERE method = 'conformal'"
    )
    for name, job in jobs.items():
        batchcredal.evaluate_job(job)
        ((size, coverage, alerts),) = nights.job.sql(name, f"{query} AND class IS NULL AND slice_column IS NULL")
        print(f"{name}: mean size {size:.3f}, coverage {coverage:.1%}, {alerts} alerts")


def main() -> None:
    simulations = {"groups": groups, "no-drift": no_drift}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("simulation", choices=list(simulations))
    parser.add_argument("file", type=Path, help="adult.parquet, or for no-drift any table with a column `label`")
    parser.add_argument("--splits", type=int, default=200)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        simulations[options.simulation](options.file, Path(scratch), options.splits)


if __name__ == "__main__":
    main()
