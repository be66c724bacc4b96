"""Measure `train`: how often it gives one answer on a rare class, coverage on new customers, and peak memory."""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import polars as pl

import batchcredal

COMMAND = [sys.executable, "-m", "batchcredal"]


def call(*arguments: object) -> tuple[int, str, float, float]:
    """Run a command, and return its exit code, its output, its seconds and its peak resident memory in GB."""
    start = time.monotonic()
    with subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    return os.waitstatus_to_exitcode(status), printed, time.monotonic() - start, usage.ru_maxrss * 1024 / 1e9


def train_and_run(table: pl.DataFrame, folder: Path, *options: object) -> tuple[str, int, pl.DataFrame]:
    """Return the chosen model, the exit code of the first run, and its predictions."""
    folder.mkdir()
    table.write_parquet(folder / "rows.parquet")
    code, printed, *_ = call("train", folder / "rows.parquet", "--label", "label", "-o", folder, "--json", *options)
    assert code == 0
    code, *_ = call("run", folder / "job.toml")
    with duckdb.connect(folder / "scores.duckdb", read_only=True) as results:
        return json.loads(printed)["model"], code, results.sql("FROM predictions").pl()


def rare_class(folder: Path, data: Path, seeds: int) -> None:
    adult = pl.read_parquet(data / "adult.parquet").drop("split")
    common = adult.filter(pl.col("label") != ">50K")
    for seed in range(seeds):
        rare = adult.filter(label=">50K").sample(len(common) // 99, seed=seed)
        table = pl.concat([common, rare]).sample(fraction=1, shuffle=True, seed=seed)
        model, code, predictions = train_and_run(table, folder / str(seed), "--seed", seed)
        one_answer = (predictions["conformal_set"].list.len() == 1).mean()
        print(f"seed {seed}: exit {code}, one answer {one_answer:.1%}, {model}", flush=True)


def snapshots(customers: int, first_id: int, rng: np.random.Generator) -> pl.DataFrame:
    """Four months of each customer, whose label stays the same and whose features hardly change."""
    traits = rng.normal(size=(customers, 8))
    leaves = traits[:, 0] + traits[:, 1] * traits[:, 2] + rng.normal(size=customers) > 1
    values = np.repeat(traits, 4, axis=0) + 0.05 * rng.normal(size=(4 * customers, 8))
    return pl.DataFrame(values).with_columns(
        customer_id=np.repeat(np.arange(customers) + first_id, 4),
        month=np.tile(np.arange(4) + 1, customers),
        label=np.repeat(np.where(leaves, "leaves", "stays"), 4),
    )


def new_customers(folder: Path, customers: int, seeds: int) -> None:
    key = ["--key", "customer_id", "--key", "month"]
    measured = []
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        own = folder / str(seed)
        _, code, _ = train_and_run(snapshots(customers, 0, rng), own, *key, "--seed", seed)
        new = snapshots(10_000, customers, rng)
        sets = pl.DataFrame(batchcredal.Scorer.from_job(own / "job.toml").score(new))["conformal_set"]
        covered = new.select("label", covered=pl.lit(sets).list.contains(pl.col("label")))
        measured.append(covered.group_by("label").mean().with_columns(exit_code=code))
    coverage = pl.col("covered")
    summary = [coverage.mean().alias("mean"), coverage.min().alias("least"), coverage.max().alias("most")]
    print(pl.concat(measured).group_by("label").agg(*summary, alerts=(pl.col("exit_code") == 4).sum()))


def write_noisy_table(file: Path, rows: int, classes: int) -> None:
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=rows)
    spread = 0.25 * np.log2(classes) ** 0.7  # More classes lie further apart, so that they overlap about as much.
    values = spread * rng.normal(size=(classes, 20))[labels] + rng.normal(size=(rows, 20))
    pl.DataFrame(values).with_columns(label=labels).write_parquet(file)


def memory(folder: Path, rows: int, classes: int, options: list[str]) -> None:
    """Train on 20 noisy features, and score the whole table."""
    table = folder / "rows.parquet"
    # Linux counts a process's own peak in that of each command that it starts, so another process makes the table.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(write_noisy_table, (table, rows, classes))
    code, printed, seconds, peak = call("train", table, "--label", "label", "-o", folder, "--score", table, *options)
    print(f"{printed}train: exit {code}, {seconds:.0f} s, {peak:.2f} GB", flush=True)
    code, _, seconds, peak = call("run", folder / "job.toml")
    print(f"run: exit {code}, {seconds:.0f} s, {peak:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["rare", "snapshots", "memory"])
    parser.add_argument("--data", type=Path, help="the folder with adult.parquet, for `rare`")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--customers", type=int, default=3000)
    parser.add_argument("--rows", type=int, default=10**6)
    parser.add_argument("--classes", type=int, default=2)
    given, for_train = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        if given.what == "rare":
            rare_class(Path(folder), given.data, given.seeds)
        elif given.what == "snapshots":
            new_customers(Path(folder), given.customers, given.seeds)
        else:
            memory(Path(folder), given.rows, given.classes, for_train)


if __name__ == "__main__":
    main()
