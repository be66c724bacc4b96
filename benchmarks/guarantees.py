"""Check the coverage guarantees over many random splits of held-out rows into calibration and test."""

import argparse
import sys
from pathlib import Path

import numpy as np
import workloads
from sklearn.ensemble import RandomForestClassifier

import batchcredal
from batchcredal.decide.credal import CredalMethod
from batchcredal.decide.members import Members
from batchcredal.decide.tuning import candidate_discards, conformal_discard, sweep

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
import reference

CREDAL_TARGETS = {"letter": 0.99, "covertype": 0.9}
HELD_OUT_ROWS = 10_000


def held_out_members(file: Path, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    rows, labels = workloads.read_labelled(file)
    labels = np.unique(labels, return_inverse=True)[1]
    training, held_out = np.split(rng.permutation(len(rows)), [workloads.TRAINING_ROWS[file.stem]])
    forest = RandomForestClassifier(random_state=0, n_jobs=-1).fit(rows[training], labels[training])
    held_out = held_out[:HELD_OUT_ROWS]
    return np.stack([tree.predict_proba(rows[held_out]) for tree in forest.estimators_], axis=1), labels[held_out]


def report(name: str, what: str, target: float, coverages: np.ndarray) -> None:
    """`coverages` is [splits, groups]. The group that lies the most standard errors low is shown."""
    means, errors = coverages.mean(axis=0), coverages.std(axis=0, ddof=1) / np.sqrt(len(coverages))
    worst = ((means - target) / np.maximum(errors, 1e-12)).argmin()
    print(f"| {name} | {what} | {target} | {means[worst]:.4f} | {errors[worst]:.4f} |", flush=True)


def check(name: str, data: Path, split_count: int) -> str:
    rng = np.random.default_rng(0)
    members, labels = held_out_members(data / f"{name}.parquet", rng)
    splits = [np.array_split(rng.permutation(len(labels)), 2) for _ in range(split_count)]
    probabilities, every_row = members.mean(axis=1), np.arange(len(labels))
    for per_class in (False, True):
        coverages = []
        for calibration, test in splits:
            thresholds = batchcredal.label_thresholds(probabilities[calibration], labels[calibration], 0.9, per_class)
            covered = batchcredal.label_sets(probabilities, thresholds, "keep")[every_row, labels]
            groups = labels[test] * per_class
            coverages.append(np.bincount(groups, covered[test]) / np.bincount(groups))
        report(name, "conformal, the worst class" if per_class else "conformal, overall", 0.9, np.array(coverages))

    # A row's score does not depend on the split, so each is computed once, by the functions that a job calls.
    method, target = CredalMethod("sqeuclidean", "maximality", include_reference=True), CREDAL_TARGETS[name]
    candidates = candidate_discards("coverage", members.shape[1])
    safe = sweep(method, method.rank(Members.from_probabilities(members)), labels, candidates).safe_discards
    discards = [conformal_discard(safe[calibration], candidates, target) for calibration, _ in splits]
    covered_at = {discard: batchcredal.credal_sets(members, discard)[every_row, labels] for discard in set(discards)}
    coverages = [[covered_at[discard][test].mean()] for discard, (_, test) in zip(discards, splits, strict=True)]
    report(name, 'credal, `tune = "coverage"`', target, np.array(coverages))

    needs = np.array(
        [reference.members_needed(row.tolist(), label) for row, label in zip(members, labels, strict=True)]
    )
    literal = [reference.conformal_discard(needs[calibration], members.shape[1], target) for calibration, _ in splits]
    agreeing = np.equal(discards, literal).sum()
    return f"{name}: discards {min(discards)} to {max(discards)}, the literal reference's in {agreeing} splits."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with letter.parquet and covertype.parquet")
    parser.add_argument("--splits", type=int, default=200)
    options = parser.parse_args()
    print("| set | method | target | mean coverage | standard error |\n|---|---|---|---|---|")
    print("", *[check(name, options.data, options.splits) for name in CREDAL_TARGETS], sep="\n")


if __name__ == "__main__":
    main()
