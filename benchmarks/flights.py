"""A real year, night by night: a model from the flights of January and February, with labels three days late."""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from nightly_job import NightlyJob

import batchcredal

FIRST_NIGHT = "2013-03-01"
CALIBRATION_SHARE = 0.25
SCRAMBLED_FROM = "2013-06-01"
SCRAMBLED_SHARE = 0.4


def scrambled(flights: pd.DataFrame, days: pd.Series) -> pd.DataFrame:
    """Give some of the later rows the features of another such row, so that they say nothing of the label."""
    rng = np.random.default_rng(0)
    rows = flights.index[(days >= SCRAMBLED_FROM) & (rng.random(len(flights)) < SCRAMBLED_SHARE)]
    donors = pd.Series(flights.index, flights.index)
    donors[rows] = rng.permutation(rows)
    return flights.loc[donors].set_index(flights.index).assign(id=flights["id"], label=flights["label"])


def print_results(nights: NightlyJob) -> None:
    query = """
        SELECT class, sum(labelled * coverage) / sum(labelled), min(recent) FILTER (nights = 30)
        FROM (
            SELECT class, labelled, coverage, count(*) OVER month AS nights,
                sum(labelled * coverage) OVER month / sum(labelled) OVER month AS recent
            FROM coverage WHERE method = 'conformal' AND class IS NOT NULL
            WINDOW month AS (PARTITION BY class ORDER BY partition_id ROWS 29 PRECEDING)
        ) GROUP BY class ORDER BY class"""
    print("| class | the year | worst 30 days |\n|---|---|---|")
    for name, year, worst in nights.sql("flights", query):
        print(f"| {name} | {year:.1%} | {worst:.1%} |")
    ((size,),) = nights.sql("flights", "SELECT avg(len(conformal_set)) FROM predictions")
    ((rows, error),) = nights.sql("flights", "SELECT sum(rows), sum(errors) / sum(labelled) FROM automation_outcomes")
    print(f"\nThe mean size is {size:.3f}. {rows:,} rows were automated, and {error:.1%} of them were wrong.\n")
    print("| alert | nights on which it stood | nights on which it was reported |\n|---|---|---|")
    query = (
        "SELECT kind, count(DISTINCT run_id), count(DISTINCT run_id) FILTER (continues IS NULL) FROM alerts "
        "GROUP BY ROLLUP (kind) ORDER BY kind"
    )
    for kind, stood, reported in nights.sql("flights", query):
        print(f"| {kind or 'any'} | {stood} | {reported} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="flights.parquet")
    parser.add_argument("--adapt", action="store_true", help="let the thresholds follow the labels")
    parser.add_argument("--scramble", action="store_true", help="scramble 40%% of the rows from June on")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the job and its results")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    flights = pd.read_parquet(options.file).rename(columns={"flight_id": "id"})
    days = flights.pop("day").astype(str)
    flights = scrambled(flights, days) if options.scramble else flights
    winter = flights[days < FIRST_NIGHT].sample(frac=1, random_state=0)
    split = int(CALIBRATION_SHARE * len(winter))
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        nights = NightlyJob(folder, winter[split:].drop(columns="id"), winter[:split])
        job = nights.file(
            "flights", conformal={"adapt": options.adapt}, output={"database": "flights.duckdb", "vertices": "none"}
        )
        for day, rows in flights[days >= FIRST_NIGHT].groupby(days):
            nights.deliver(str(day), rows)
            batchcredal.run_job(job, str(day))
        nights.deliver_labels()
        batchcredal.evaluate_job(job)
        print_results(nights)


if __name__ == "__main__":
    main()
