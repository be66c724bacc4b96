"""Reproduce the digits experiment of Lei's LABEL slides, through the array functions."""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

import batchcredal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with usps.parquet")
    table = pl.read_parquet(parser.parse_args().data / "usps.parquet")
    rows, labels = table.drop("label", "split").to_numpy(), table["label"].rank("dense").to_numpy() - 1
    training, test = (np.flatnonzero(table["split"] == split) for split in ("train", "test"))

    outcomes: dict[str, list[list[float]]] = {"keep": [], "top": [], "accretive": []}
    for seed in range(5):
        fit, held_out = train_test_split(training, train_size=2 / 3, random_state=seed)
        neighbours = KNeighborsClassifier(10).fit(rows[fit], labels[fit])
        calibration, probabilities = neighbours.predict_proba(rows[held_out]), neighbours.predict_proba(rows[test])
        thresholds = batchcredal.label_thresholds(calibration, labels[held_out], coverage=0.95)
        lowered = batchcredal.accretive_thresholds(calibration, thresholds)
        for policy, results in outcomes.items():
            limits = lowered if policy == "accretive" else thresholds
            sets = batchcredal.label_sets(probabilities, limits, "top" if policy == "top" else "keep")
            sizes = sets.sum(axis=1)
            results.append([sizes.mean(), sets[np.arange(len(test)), labels[test]].mean(), (sizes == 0).mean()])

    print("| `empty` | mean size in each split | coverage | empty sets |\n|---|---|---|---|")
    for policy, results in outcomes.items():
        sizes, coverages, empty_shares = np.transpose(results)
        by_split = ", ".join(f"{size:.3f}" for size in sizes)
        print(f"| {policy} | {by_split} | {coverages.mean():.3f} | {empty_shares.mean():.3f} |")


if __name__ == "__main__":
    main()
