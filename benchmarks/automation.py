"""Check the promise of automation over many draws of calibration rows, beside MAPIE's risk controllers.

The held-out rows are the population. Calibration rows are drawn from them with replacement, so the error that a
threshold has on all of them is its true error, with no sampling error of its own.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import workloads
from mapie.risk_control import BinaryClassificationController, MultiClassificationLTTController
from mapie.risk_control.risks import build_precision_ovr
from sklearn.ensemble import RandomForestClassifier

import batchcredal
from batchcredal.decide.automation import are_candidates, fit_cutoff
from batchcredal.decide.grid import to_ticks

MAX_ERROR = 0.05
CONFIDENCE = 0.95
# The table, the forest's min_samples_leaf, and the share to which the rarer class is cut.
CASES = [
    ("adult", 1, None),
    ("adult", 5, None),
    ("adult", 5, 0.02),
    ("adult", 5, 0.01),
    ("covertype", 1, None),
    ("letter", 1, None),
]

# Takes the population's probabilities and labels, and the positions of the calibration rows among them. Returns the
# class that each row of the population is automated as, or -1.
Method = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def population(file: Path, leaf: int, rare_share: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Train a forest, and return its probabilities for the held-out rows, with their labels."""
    rng = np.random.default_rng(0)
    frame = pd.read_parquet(file).drop(columns="split", errors="ignore")
    labels = np.unique(frame.pop("label").tolist(), return_inverse=True)[1]
    rows = pd.get_dummies(frame).to_numpy(dtype=float)
    order = rng.permutation(len(rows))
    if rare_share:
        is_rare = labels[order] == 1
        order = rng.permutation(
            order[~is_rare | (is_rare.cumsum() <= (~is_rare).sum() * rare_share / (1 - rare_share))]
        )
    training, held_out = np.split(order, [workloads.TRAINING_ROWS.get(file.stem, 20_000)])
    forest = RandomForestClassifier(min_samples_leaf=leaf, random_state=0, n_jobs=-1)
    return forest.fit(rows[training], labels[training]).predict_proba(rows[held_out]), labels[held_out]


def ours(probabilities: np.ndarray, labels: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    thresholds = batchcredal.label_thresholds(probabilities[drawn], labels[drawn], 0.9)
    sets = batchcredal.label_sets(probabilities, thresholds, "keep")
    prediction = probabilities.argmax(axis=1)
    ticks = to_ticks(probabilities.max(axis=1))
    candidate_for = np.where(are_candidates(sets, ~sets.any(axis=1), prediction), prediction, -1)
    cutoffs = []
    for position in range(probabilities.shape[1]):
        own = drawn[candidate_for[drawn] == position]
        cutoffs.append(fit_cutoff(ticks[own], labels[own] != position, MAX_ERROR, CONFIDENCE).ticks)
    return np.where(ticks >= np.array(cutoffs)[prediction], candidate_for, -1)


def mapie_for_each_class(probabilities: np.ndarray, labels: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """One controller of precision for each class, on the rows that are predicted to be of that class."""
    prediction = probabilities.argmax(axis=1)
    automated = np.full(len(labels), -1)
    for position in range(probabilities.shape[1]):
        own = np.where(prediction == position, probabilities[:, position], 0)
        both = np.column_stack([1 - own, own])
        controller = BinaryClassificationController(both.__getitem__, "precision", 1 - MAX_ERROR, CONFIDENCE)
        threshold = controller.calibrate(drawn, (labels[drawn] == position).astype(int)).best_predict_param
        if threshold is not None:
            automated[(own >= threshold) & (prediction == position)] = position
    return automated


def mapie_for_all_classes(probabilities: np.ndarray, labels: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """One threshold that controls every class's precision at once."""
    classes = list(range(probabilities.shape[1]))
    targets = [1 - MAX_ERROR] * len(classes)
    controller = MultiClassificationLTTController(
        probabilities.__getitem__, build_precision_ovr(classes), targets, confidence_level=CONFIDENCE
    )
    threshold = controller.calibrate(drawn, labels[drawn]).best_predict_param
    return np.where(
        probabilities.max(axis=1) >= (np.inf if threshold is None else threshold), probabilities.argmax(axis=1), -1
    )


def measured(method: Method, probabilities: np.ndarray, labels: np.ndarray, draws: int) -> Iterator[str]:
    rng = np.random.default_rng(1)
    class_count = probabilities.shape[1]
    rows = np.zeros((draws, class_count))
    errors = np.zeros((draws, class_count))
    lost = np.zeros((draws, class_count))
    for draw in range(draws):
        automated = method(probabilities, labels, rng.integers(len(labels), size=workloads.CALIBRATION_ROWS))
        is_wrong = (automated >= 0) & (automated != labels)
        rows[draw] = np.bincount(automated[automated >= 0], minlength=class_count)
        errors[draw] = np.bincount(automated[is_wrong], minlength=class_count)
        lost[draw] = np.bincount(labels[is_wrong], minlength=class_count) / np.bincount(labels)
    yield f"{rows.sum() / draws / len(labels):.1%}"
    yield f"{errors.sum() / rows.sum():.1%}" if rows.any() else ""
    yield f"{(errors > MAX_ERROR * rows).mean(axis=0).max():.1%}"
    yield f"{lost.mean(axis=0).max():.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with adult.parquet, covertype.parquet and letter.parquet")
    parser.add_argument("--draws", type=int, default=200)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # MAPIE warns whenever it finds no threshold
    methods = {"batchcredal": ours, "MAPIE, each class": mapie_for_each_class, "MAPIE, all": mapie_for_all_classes}
    print("| table | method | automated | their error | draws above 5%, worst class | most of a true class lost |")
    print("|---" * 6 + "|")
    for name, leaf, rare_share in CASES:
        probabilities, labels = population(options.data / f"{name}.parquet", leaf, rare_share)
        case = name + (f" with {rare_share:.0%} positives" if rare_share else "") + f", leaf {leaf}"
        for title, method in methods.items():
            print(
                f"| {case} | {title} | {' | '.join(measured(method, probabilities, labels, options.draws))} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
