"""Peak memory and time for models with very many classes or members, at default settings."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pipelines
import polars as pl
import workloads
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import batchcredal

ROWS, FEATURES = 200_000, 16
MODELS = {
    "10 trees, 1,000 classes": (RandomForestClassifier(10), 1000),
    "10 linear models, 1,000 classes": (BaggingClassifier(LogisticRegression(max_iter=8), 10), 1000),
    "2,000 trees, 5 classes": (RandomForestClassifier(2000, min_samples_leaf=3), 5),
    "2,000 linear models, 5 classes": (BaggingClassifier(LogisticRegression(), 2000), 5),
}


def blobs(class_count: int, row_count: int, seed: int) -> pl.DataFrame:
    centres, labels = np.random.default_rng(0).normal(size=(class_count, FEATURES)), np.arange(row_count) % class_count
    rows = centres[labels] + np.random.default_rng(seed).normal(size=(row_count, FEATURES))
    return pl.DataFrame(rows).with_columns(label=labels, id=np.arange(row_count))


def main() -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    print("| model | seconds | peak MB |\n|---|---|---|")
    for name, (estimator, class_count) in MODELS.items():
        training = blobs(class_count, max(300, 3 * class_count), seed=1)
        features = training.drop("label", "id")
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            estimator.set_params(random_state=0).fit(features.to_numpy(), training["label"])
            batchcredal.export_model(estimator, features[:100], folder / "model")
            blobs(class_count, 10_000, seed=2).write_parquet(folder / "calibration.parquet")
            blobs(class_count, ROWS, seed=3).write_parquet(folder / "source.parquet")
            workloads.write_job(folder)
            seconds, megabytes = pipelines.alone("ours", folder)
        print(f"| {name} | {seconds:.1f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
