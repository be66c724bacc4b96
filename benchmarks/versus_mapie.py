"""Time batchcredal against MAPIE on a random forest, table to table, in one process and alternating."""

import argparse
import logging
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import duckdb
import pipelines
import pyarrow.parquet as pq
import workloads

from batchcredal.machine import default_threads
from batchcredal.model.directory import load_model


def walk_alone(folder: Path) -> float:
    """The seconds that the compiled walk takes on every core, for rows that are already in memory."""
    model = load_model(folder / "model", "compiled")
    chunks = [
        model.binder.bind(rows, "").matrix for rows in pq.ParquetFile(folder / "source.parquet").iter_batches(2**17)
    ]
    started = time.perf_counter()
    with ThreadPoolExecutor(default_threads()) as pool:
        list(pool.map(lambda rows: len(model.ensemble.run(rows).answers), chunks))
    return time.perf_counter() - started


def one_round(folder: Path, sections: dict[str, Any]) -> list[float]:
    """The seconds of the peer, of a default job, of one that leaves its trees to onnxruntime, and of the walk."""
    seconds = []
    for pipeline, trees in [("mapie", "auto"), ("ours", "auto"), ("ours", "onnxruntime")]:
        workloads.write_job(folder, runtime={"trees": trees}, **sections)
        seconds.append(pipelines.seconds(pipeline, folder))
    return [*seconds, walk_alone(folder)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="waveform, or NAME for NAME.parquet in --data")
    parser.add_argument("--data", type=Path, help="a folder of Parquet files with a column `label`")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--min-samples-leaf", type=int, default=1)
    parser.add_argument("--peer", choices=["intelex", "scikit-learn"], default="intelex", help="the peer's forest")
    parser.add_argument("--csv", action="store_true", help="both read CSV, in place of Parquet")
    parser.add_argument("--directory", action="store_true", help="both write Parquet, in place of a DuckDB file")
    parser.add_argument("--memory", action="store_true", help="also run each in a process of its own")
    options = parser.parse_args()
    logging.disable(logging.WARNING)

    header = ["workload", "peer, rows/s", "default (least to most)", "onnxruntime's trees", "the walk alone"]
    header += ["peak MB: peer, ours"] * options.memory
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    sections: dict[str, Any] = {"output": {"directory": "scores"}} if options.directory else {}
    sections |= {"source": {"path": "source.csv", "key": ["id"]}} if options.csv else {}
    medians = []
    for name in options.names or (list(workloads.TRAINING_ROWS) if options.data else ["waveform"]):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            workload = workloads.named(name, options.data)
            model = workloads.forest(options.min_samples_leaf)
            peers_model = workloads.on_intelex(model, workload) if options.peer == "intelex" else None
            workloads.prepare(workload, folder, options.rows, model, peers_model)
            if options.csv:
                duckdb.read_parquet(str(folder / "source.parquet")).write_csv(str(folder / "source.csv"))
            if not medians:
                one_round(folder, sections)  # This one pays for imports.
            timed = [one_round(folder, sections) for _ in range(options.repeats)]
            ratios = [[times[0] / times[place] for times in timed] for place in (1, 2, 3)]
            medians.append(list(map(statistics.median, ratios)))
            cells = [name, f"{options.rows / statistics.median(times[0] for times in timed):,.0f}"]
            cells += [f"{median:.2f}" for median in medians[-1]]
            cells[2] += f" ({min(ratios[0]):.2f} to {max(ratios[0]):.2f})"
            if options.memory:
                workloads.write_job(folder, **sections)
                cells.append(", ".join(f"{pipelines.alone(own, folder)[1]:.0f}" for own in ("mapie", "ours")))
            print(f"| {' | '.join(cells)} |", flush=True)
    means = (f"{statistics.geometric_mean(own):.2f}" for own in zip(*medians, strict=True))
    print(f"| geometric mean | | {' | '.join(means)} |{' |' * options.memory}")


if __name__ == "__main__":
    main()
