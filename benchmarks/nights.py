"""Simulated nights: a month with a shift, many without one, a small shortfall, and whether a year slows a run down."""

import argparse
import logging
import statistics
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import workloads
from nightly_job import NightlyJob

import batchcredal

SHIFT_NIGHT = 20
SHIFT_DEVIATIONS = 0.5
SHORT_COVERAGE = 0.85
SHORT_LABELS = 60  # a night


class Nights:
    """Each night's rows are drawn from those that neither training nor calibration saw.

    So are the calibration rows, with replacement like the nights', so that both are samples of the same population.
    """

    def __init__(self, file: Path, folder: Path, seed: int, calibration_rows: int) -> None:
        self.rng = np.random.default_rng(seed)
        table = pd.read_parquet(file).drop(columns="split", errors="ignore").sample(frac=1, random_state=seed)
        training_rows = workloads.TRAINING_ROWS.get(file.stem, min(20_000, len(table) // 3))
        self.pool = table[training_rows:].reset_index(drop=True)
        calibration = self.pool.sample(calibration_rows, replace=True, random_state=self.rng)
        # Ids that no night has keep these rows from being recognised when they are drawn again.
        self.job = NightlyJob(folder, table[:training_rows], calibration.assign(id=-1 - np.arange(calibration_rows)))
        self.chances: np.ndarray | None = None

    def arrive(self, night: int, count: int, shift: float = 0, labelled: int | None = None) -> str:
        """Deliver a night, in which the same ids come back. `shift` moves the most important numeric feature."""
        day = (date(2027, 1, 1) + timedelta(night - 1)).isoformat()
        rows = self.pool.iloc[self.rng.choice(len(self.pool), count, p=self.chances)]
        if shift:
            encoded, forest = self.job.model
            names = [name.partition("__")[2] for name in encoded.get_feature_names_out()]
            importances = pd.Series(forest.feature_importances_, names)[
                self.pool[names].select_dtypes("number").columns
            ]
            strongest = importances.idxmax()
            rows = rows.assign(**{strongest: rows[strongest] + shift * self.pool[strongest].std()})
        self.job.deliver(day, rows.assign(id=self.rng.permutation(count)), labelled)
        return day


def month(nights: Nights, rows: int) -> None:
    job = nights.job.file("month")
    print("| night | alerts at the run | alerts as labels arrive |\n|---|---|---|")
    for night in range(1, 31):
        day = nights.arrive(night, rows, SHIFT_DEVIATIONS if night >= SHIFT_NIGHT else 0)
        at_run = sorted({alert.kind for alert in batchcredal.run_job(job, day).alerts})
        late = [f"{found.partition_id}: {len(found.alerts)}" for found in batchcredal.evaluate_job(job) if found.alerts]
        if at_run or late:
            print(f"| {night} | {', '.join(at_run)} | {', '.join(late)} |", flush=True)


def quiet(nights: Nights, rows: int, count: int = 200) -> None:
    job = nights.job.file("quiet")
    for night in range(1, count + 1):
        batchcredal.run_job(job, nights.arrive(night, rows))
    nights.job.deliver_labels()
    batchcredal.evaluate_job(job)
    query = "SELECT count(DISTINCT partition_id), count(*) FILTER (continues IS NULL) FROM alert_history"
    ((alerted, reported),) = nights.job.sql("quiet", query)
    ((labelled,),) = nights.job.sql("quiet", "SELECT count(*) FROM evaluations WHERE rows_labelled > 0")
    print(f"{alerted} of {labelled} labelled nights without a shift had an alert, and {reported} alerts were reported.")


def shortfall(nights: Nights, rows: int, count: int = 40) -> None:
    """Rows that their sets miss are drawn more often, so that the true coverage is SHORT_COVERAGE."""
    job = nights.job.file("shortfall", alerts={"drift": False})
    sets = batchcredal.Scorer.from_job(job).score(nights.pool)["conformal_set"].to_pylist()
    is_covered = np.array([label in own for label, own in zip(nights.pool["label"], sets, strict=True)])
    nights.chances = np.where(is_covered, SHORT_COVERAGE / is_covered.sum(), (1 - SHORT_COVERAGE) / (~is_covered).sum())
    reported = []
    for night in range(1, count + 1):
        day = nights.arrive(night, rows, labelled=SHORT_LABELS)
        nights.job.deliver_labels()
        reported += [
            f"{night} ({own.kind}, {own.class_name or 'overall'})" for own in batchcredal.run_job(job, day).alerts
        ]
    print(f"Alerts were reported on these nights: {', '.join(reported) or 'none'}.")


def year(nights: Nights, rows: int) -> None:
    """The last nights alternate with the first and the second night of new stores, so that drift in speed cancels."""
    stores, seconds = ("database", "directory"), {}
    for night in range(1, 370):
        day = nights.arrive(night, rows)
        for store in stores:
            runs = {"365th": (store, day)}
            if night >= 365:
                runs |= {"first": (f"{store}{night}", "2027-01-01"), "second": (f"{store}{night}", "2027-01-02")}
            for which, (name, partition) in runs.items():
                (nights.job.folder / f"labels-{partition}.parquet").unlink(missing_ok=True)
                job, started = nights.job.file(name, store), time.perf_counter()
                batchcredal.run_job(job, partition)
                if night >= 365:
                    seconds.setdefault((store, which), []).append(time.perf_counter() - started)
    print("| store | first, s | second, s | 365th, s | against the first | against the second |\n" + "|---" * 6 + "|")
    for store in stores:
        first, second, last = (statistics.median(seconds[store, which]) for which in ("first", "second", "365th"))
        print(f"| {store} | {first:.2f} | {second:.2f} | {last:.2f} | {last / first:.2f} | {last / second:.2f} |")


def main() -> None:
    simulations = {"month": month, "quiet": quiet, "shortfall": shortfall, "year": year}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("simulation", choices=list(simulations))
    parser.add_argument("file", type=Path, help="a Parquet file with a column `label`, such as covertype.parquet")
    parser.add_argument("--rows", type=int, default=20_000, help="a night")
    parser.add_argument("--calibration-rows", type=int, default=workloads.CALIBRATION_ROWS)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        nights = Nights(options.file, Path(scratch), options.seed, options.calibration_rows)
        simulations[options.simulation](nights, options.rows)


if __name__ == "__main__":
    main()
