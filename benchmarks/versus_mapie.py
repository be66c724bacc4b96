"""Time batchcredal against MAPIE, table to table, in one process and alternating."""

import argparse
import statistics
import tempfile
from pathlib import Path

import pipelines
import workloads


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="waveform, or NAME for NAME.parquet in --data")
    parser.add_argument("--data", type=Path, help="a folder of Parquet files with a column `label`")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--min-samples-leaf", type=int, default=1)
    options = parser.parse_args()

    print("| workload | ours, rows/s | MAPIE, rows/s | ratio (least to most) | ours, peak MB | MAPIE, peak MB |")
    print("|---|---|---|---|---|---|")
    for name in options.names or (list(workloads.TRAINING_ROWS) if options.data else ["waveform"]):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            workloads.prepare(workloads.named(name, options.data), folder, options.rows, options.min_samples_leaf)
            rounds = [[pipelines.seconds(p, folder) for p in pipelines.PIPELINES] for _ in range(options.repeats + 1)]
            timed = rounds[1:]  # the first round pays for imports
            speeds = [f"{options.rows / statistics.median(times):,.0f}" for times in zip(*timed, strict=True)]
            ratios = [theirs / ours for ours, theirs in timed]
            ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            peaks = [f"{pipelines.alone(pipeline, folder)[1]:.0f}" for pipeline in pipelines.PIPELINES]
            print("|", " | ".join([name, *speeds, ratio, *peaks]), "|", flush=True)


if __name__ == "__main__":
    main()
