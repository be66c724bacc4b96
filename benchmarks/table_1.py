"""Reproduce Table 1 and Figure 1 of Nguyen, Zhang and Destercke (2023), with `train --cross-validate`."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt

COLUMNS = ["accuracy", "u65", "u80", "imprecise_size", "imprecise_accuracy", "imprecise_coverage"]
PUBLISHED = {
    "ecoli": [78.35, 77.77, 79.38, 2.05, 69.84, 93.59],
    "balance_scale": [80.50, 82.17, 83.15, 2.02, 26.75, 67.75],
    "vehicle": [74.46, 78.16, 82.63, 2.04, 47.31, 90.24],
    "vowel": [65.35, 65.89, 68.71, 2.05, 41.05, 71.80],
    "wine_quality": [57.91, 61.67, 68.54, 2.02, 49.69, 86.73],
    "optdigits": [96.95, 97.03, 97.19, 2.03, 50.74, 80.19],
    "segment": [98.05, 98.02, 98.22, 2.09, 50.12, 78.93],
    "waveform": [85.52, 85.81, 88.33, 2.00, 62.06, 99.91],
    "letter": [96.57, 96.58, 96.64, 2.03, 34.33, 81.71],
}


def cross_validate(file: Path) -> dict:
    """The authors' protocol: unshuffled folds, and 100 trees with the seed 42."""
    options = ["--label", "label", "--cross-validate", "--no-shuffle", "--seed", "42", "--json"]
    printed = subprocess.run(
        [sys.executable, "-m", "batchcredal", "train", file, *options], check=True, capture_output=True
    )
    return json.loads(printed.stdout)["cross_validation"]


def draw(curves: dict[str, list[dict]], file: Path) -> None:
    figure, panels = plt.subplots(3, 3, figsize=(9, 7), sharex=True, layout="constrained")
    for panel, (name, curve) in zip(panels.flat, curves.items(), strict=True):
        discards = [point["discard"] for point in curve]
        for measure, style in [("u65", "C0-"), ("u80", "C1-"), ("accuracy", "k:")]:
            panel.plot(discards, [100 * point[measure] for point in curve], style, label=measure)
        panel.set_title(name, fontsize=10)
    figure.supxlabel("discard")
    figure.supylabel("% on the test folds")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(file, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with NAME.parquet for each of the nine sets")
    parser.add_argument("--figure", type=Path, default=Path("figure-1.png"))
    options = parser.parse_args()

    print("| set |", " | ".join(COLUMNS), "|\n|---" + "|---" * len(COLUMNS) + "|")
    curves = {}
    for name, published in PUBLISHED.items():
        result = cross_validate(options.data / f"{name}.parquet")
        ours = [result["measures"][column] * (1 if column == "imprecise_size" else 100) for column in COLUMNS]
        cells = [f"{value:.2f} ({printed:.2f})" for value, printed in zip(ours, published, strict=True)]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
        curves[name] = result["curve"]
    draw(curves, options.figure)


if __name__ == "__main__":
    main()
