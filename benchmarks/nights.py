"""Simulated nights: a month with a shift, many nights without one, and whether a year of them slows a run down."""

import argparse
import logging
import statistics
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tomli_w
import workloads
from sklearn.ensemble import RandomForestClassifier

import batchcredal

LABEL_DELAY = 3
SHIFT_NIGHT, SHIFT_DEVIATIONS = 20, 0.5


class Nights:
    """Each night's rows are drawn from those that neither training nor calibration saw."""

    def __init__(self, file: Path, folder: Path, seed: int, calibration_rows: int) -> None:
        self.folder, self.rng = folder, np.random.default_rng(seed)
        self.rows, self.labels = workloads.read_labelled(file)
        training_rows = workloads.TRAINING_ROWS.get(file.stem, min(20_000, len(self.rows) // 3))
        order = self.rng.permutation(len(self.rows))
        training, calibration, self.pool = np.split(order, [training_rows, training_rows + calibration_rows])
        forest = RandomForestClassifier(random_state=0, n_jobs=-1).fit(self.rows[training], self.labels[training])
        self.strongest = int(forest.feature_importances_.argmax())
        table = workloads.as_table(self.rows[calibration])
        batchcredal.export_model(forest, table, folder / "model")
        pq.write_table(table.append_column("label", pa.array(self.labels[calibration])), folder / "calibration.parquet")
        self.unlabelled: list[tuple[str, pa.Table]] = []

    def job(self, name: str, store: str = "database") -> Path:
        job = {
            "name": "nights",
            "model": "model",
            "source": {"path": "rows-{partition}.parquet", "key": ["id"]},
            "calibration": {"path": "calibration.parquet", "label": "label"},
            "labels": {"path": "labels-{partition}.parquet", "label": "label"},
            "output": {store: f"{name}.duckdb" if store == "database" else name},
        }
        (self.folder / f"{name}.toml").write_text(tomli_w.dumps(job))
        return self.folder / f"{name}.toml"

    def arrive(self, night: int, count: int, shift: float = 0) -> str:
        """Tonight's rows, and the labels of an earlier night. The same ids come back."""
        day, drawn = (date(2027, 1, 1) + timedelta(night - 1)).isoformat(), self.rng.choice(self.pool, count)
        rows, ids = self.rows[drawn], self.rng.permutation(count)
        rows[:, self.strongest] += shift * self.rows[:, self.strongest].std()
        pq.write_table(workloads.as_table(rows).append_column("id", [ids]), self.folder / f"rows-{day}.parquet")
        self.unlabelled.append((day, pa.table({"id": ids, "label": self.labels[drawn]})))
        if len(self.unlabelled) > LABEL_DELAY:
            labelled_day, labels = self.unlabelled.pop(0)
            pq.write_table(labels, self.folder / f"labels-{labelled_day}.parquet")
        return day


def month(nights: Nights, rows: int) -> None:
    job = nights.job("month")
    print("| night | alerts at the run | alerts as labels arrive |\n|---|---|---|")
    for night in range(1, 31):
        day = nights.arrive(night, rows, SHIFT_DEVIATIONS if night >= SHIFT_NIGHT else 0)
        at_run = sorted({alert.kind for alert in batchcredal.run_job(job, day).alerts})
        late = [f"{found.partition_id}: {len(found.alerts)}" for found in batchcredal.evaluate_job(job) if found.alerts]
        if at_run or late:
            print(f"| {night} | {', '.join(at_run)} | {', '.join(late)} |", flush=True)


def quiet(nights: Nights, rows: int, count: int = 200) -> None:
    job = nights.job("quiet")
    for night in range(1, count + 1):
        batchcredal.run_job(job, nights.arrive(night, rows))
    for day, labels in nights.unlabelled:
        pq.write_table(labels, nights.folder / f"labels-{day}.parquet")
    batchcredal.evaluate_job(job)
    with duckdb.connect(nights.folder / "quiet.duckdb", read_only=True) as connection:
        query = "SELECT (SELECT count(DISTINCT partition_id) FROM alert_history), count(*) FROM evaluations"
        ((alerted, labelled),) = connection.execute(f"{query} WHERE rows_labelled = ?", [rows]).fetchall()
    print(f"{alerted} of {labelled} labelled nights without a shift raised an alert.")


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
                (nights.folder / f"labels-{partition}.parquet").unlink(missing_ok=True)
                job, started = nights.job(name, store), time.perf_counter()
                batchcredal.run_job(job, partition)
                if night >= 365:
                    seconds.setdefault((store, which), []).append(time.perf_counter() - started)
    print("| store | first, s | second, s | 365th, s | against the first | against the second |\n" + "|---" * 6 + "|")
    for store in stores:
        first, second, last = (statistics.median(seconds[store, which]) for which in ("first", "second", "365th"))
        print(f"| {store} | {first:.2f} | {second:.2f} | {last:.2f} | {last / first:.2f} | {last / second:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("simulation", choices=["month", "quiet", "year"])
    parser.add_argument("file", type=Path, help="a Parquet file with a column `label`, such as covertype.parquet")
    parser.add_argument("--rows", type=int, default=20_000, help="a night")
    parser.add_argument("--calibration-rows", type=int, default=workloads.CALIBRATION_ROWS)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        nights = Nights(options.file, Path(scratch), options.seed, options.calibration_rows)
        {"month": month, "quiet": quiet, "year": year}[options.simulation](nights, options.rows)


if __name__ == "__main__":
    main()
