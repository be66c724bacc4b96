"""Time each distance and rule: as a job against the default one, and as a solver against scipy row by row."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pipelines
import workloads
from scipy.optimize import minimize

import batchcredal
from batchcredal.vocabulary import DISTANCES

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
import solvers

ITERATIVE = ["euclidean", "minkowski:3", "chebyshev", "jensen_shannon"]
OUR_ROWS, SCIPY_ROWS = 5000, 300


def plain_scipy(members: np.ndarray, distance: str) -> None:
    """The problem as it is stated, with scipy's defaults."""
    if distance == "chebyshev":
        solvers.linear_program(members, np.ones(len(members)), distance)
        return
    minimize(
        lambda point: solvers.distances(point, members, distance).sum(),
        members.mean(axis=0),
        method="SLSQP",
        bounds=[(0, 1)] * members.shape[1],
        constraints={"type": "eq", "fun": lambda point: point.sum() - 1},
    )


def microseconds(work: Callable[[np.ndarray], object], batches: np.ndarray, row_count: int) -> float:
    started = time.perf_counter()
    for batch in batches:
        work(batch)
    return (time.perf_counter() - started) / row_count * 1e6


def time_jobs(folder: Path) -> None:
    methods = [{"distance": distance} for distance in DISTANCES]
    methods += [{"rule": "e_admissibility"}, {"rule": "interval_dominance"}]
    pipelines.seconds("ours", folder)  # pays for imports
    times = []
    print("| setting | seconds | against the default |\n|---|---|---|")
    for method in methods:
        workloads.write_job(folder, credal={"discard": 0.4} | method)
        times.append(pipelines.seconds("ours", folder))
        print(f"| {next(iter(method.values()))} | {times[-1]:.1f} | {times[-1] / times[0]:.2f} |", flush=True)


def time_solvers(members: np.ndarray) -> None:
    print("\n| distance | ours, µs a row | times as fast as plain scipy | as tuned scipy |\n|---|---|---|---|")
    for distance in ITERATIVE:
        ours = microseconds(partial(batchcredal.reference_points, distance=distance), members[None], len(members))
        peers = [partial(plain_scipy, distance=distance), partial(solvers.solve, distance=distance, tolerance=1e-8)]
        ratios = [f"{microseconds(peer, members[:SCIPY_ROWS], SCIPY_ROWS) / ours:.0f}" for peer in peers]
        print(f"| {distance} | {ours:.0f} |", " | ".join(ratios), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with letter.parquet")
    parser.add_argument("--rows", type=int, default=262_144)
    parser.add_argument("--min-samples-leaf", type=int, default=5)
    options = parser.parse_args()
    workload = workloads.named("letter", options.data)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        workloads.prepare(workload, folder, options.rows, workloads.forest(options.min_samples_leaf))
        time_jobs(folder)
        rows, forest = workload.draw(OUR_ROWS), joblib.load(folder / "model.joblib")
    time_solvers(np.stack([tree.predict_proba(rows) for tree in forest.estimators_], axis=1))


if __name__ == "__main__":
    main()
