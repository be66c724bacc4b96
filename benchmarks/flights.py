"""A real year, night by night: a model from the flights of January and February, with labels three days late."""

import argparse
import logging
import tempfile
from pathlib import Path

import pandas as pd
from nightly_job import NightlyJob

import batchcredal

FIRST_NIGHT = "2013-03-01"
CALIBRATION_SHARE = 0.25


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="flights.parquet")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the job and its results")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    flights = pd.read_parquet(options.file).rename(columns={"flight_id": "id"})
    days = flights.pop("day").astype(str)
    winter = flights[days < FIRST_NIGHT].sample(frac=1, random_state=0)
    split = int(CALIBRATION_SHARE * len(winter))
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        nights = NightlyJob(folder, winter[split:].drop(columns="id"), winter[:split])
        job = nights.file("flights")
        for day, rows in flights[days >= FIRST_NIGHT].groupby(days):
            nights.deliver(str(day), rows)
            batchcredal.run_job(job, str(day))
            if day > FIRST_NIGHT:
                batchcredal.evaluate_job(job)
        nights.deliver_labels()
        batchcredal.evaluate_job(job)
        print("| alert | nights on which it stood | nights on which it was reported |\n|---|---|---|")
        query = (
            "SELECT kind, count(DISTINCT run_id), count(DISTINCT run_id) FILTER (continues IS NULL) FROM alerts "
            "GROUP BY ROLLUP (kind) ORDER BY kind"
        )
        for kind, stood, reported in nights.sql("flights", query):
            print(f"| {kind or 'any'} | {stood} | {reported} |")


if __name__ == "__main__":
    main()
