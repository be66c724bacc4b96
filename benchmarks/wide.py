"""Peak memory and time for models with very many classes or members, at default settings."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pipelines
import workloads
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

ROWS = 200_000
MODELS = {
    "10 trees, 1,000 classes": (RandomForestClassifier(10), 1000),
    "10 linear models, 1,000 classes": (BaggingClassifier(LogisticRegression(max_iter=8), 10), 1000),
    "2,000 trees, 5 classes": (RandomForestClassifier(2000, min_samples_leaf=3), 5),
    "2,000 linear models, 5 classes": (BaggingClassifier(LogisticRegression(), 2000), 5),
}


def main() -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    print("| model | seconds | peak MB |\n|---|---|---|")
    for name, (estimator, class_count) in MODELS.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder, workload = Path(scratch), workloads.blobs(np.random.default_rng(0), class_count)
            workloads.prepare(workload, folder, ROWS, estimator.set_params(random_state=0))
            seconds, megabytes = pipelines.alone("ours", folder)
        print(f"| {name} | {seconds:.1f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
