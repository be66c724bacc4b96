"""Time batchcredal against MAPIE, table to table, in one process and alternating."""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pipelines
import workloads


def one_round(folder: Path, output: dict[str, str], measure: Callable[[str, Path], Any]) -> list[Any]:
    """Of MAPIE, of a plain install, and of one with the `fast` extra."""
    measured = []
    for pipeline, trees in [("mapie", "auto"), ("ours", "onnxruntime"), ("ours", "compiled")]:
        workloads.write_job(folder, runtime={"trees": trees}, output=output)
        measured.append(measure(pipeline, folder))
    return measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="waveform, or NAME for NAME.parquet in --data")
    parser.add_argument("--data", type=Path, help="a folder of Parquet files with a column `label`")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--min-samples-leaf", type=int, default=1)
    parser.add_argument("--directory", action="store_true", help="both write Parquet, in place of a DuckDB file")
    parser.add_argument("--memory", action="store_true", help="also run each in a process of its own")
    options = parser.parse_args()

    header = ["workload", "MAPIE, rows/s", "plain (least to most)", "`fast` (least to most)"]
    header += ["peak MB: MAPIE, plain, `fast`"] * options.memory
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    output, medians = {"directory": "scores"} if options.directory else {}, []
    for name in options.names or (list(workloads.TRAINING_ROWS) if options.data else ["waveform"]):
        with tempfile.TemporaryDirectory() as scratch:
            folder, model = Path(scratch), workloads.forest(options.min_samples_leaf)
            workloads.prepare(workloads.named(name, options.data), folder, options.rows, model)
            rounds = [one_round(folder, output, pipelines.seconds) for _ in range(options.repeats + 1)]
            timed = rounds[1:]  # the first round pays for imports
            ratios = [[times[0] / times[place] for times in timed] for place in (1, 2)]
            medians.append(list(map(statistics.median, ratios)))
            cells = [name, f"{options.rows / statistics.median(times[0] for times in timed):,.0f}"]
            cells += [f"{statistics.median(own):.2f} ({min(own):.2f} to {max(own):.2f})" for own in ratios]
            if options.memory:
                cells.append(", ".join(f"{peak:.0f}" for _, peak in one_round(folder, output, pipelines.alone)))
            print(f"| {' | '.join(cells)} |", flush=True)
    means = (f"{statistics.geometric_mean(own):.2f}" for own in zip(*medians, strict=True))
    print(f"| geometric mean | | {' | '.join(means)} |{' |' * options.memory}")


if __name__ == "__main__":
    main()
