"""Time Spark against the local engine, from Parquet to a directory, in turns on the same two cores."""

import argparse
import logging
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pipelines
import pyarrow as pa
import pyarrow.parquet as pq
import workloads

from batchcredal.executors.spark.session import spark_session

MASTER = "local-cluster[2,1,2048]"
LABELS = {"labels": {"path": "labels.parquet", "label": "label"}}


def seconds(folder: Path, runtime: dict[str, str], **sections: dict[str, str]) -> float:
    workloads.write_job(folder, runtime=runtime, output={"directory": "scores"}, **sections)
    return pipelines.seconds("ours", folder)


def write_rows(workload: workloads.Workload, folder: Path, row_count: int, *, is_shuffled: bool) -> None:
    rng = np.random.default_rng(0)
    workloads.write_source(workload, folder, rng.permutation(row_count) if is_shuffled else np.arange(row_count))
    labels = pa.array(workload.calibration[1]).take(rng.integers(len(workload.calibration[1]), size=row_count))
    pq.write_table(pa.table({"id": rng.permutation(row_count), "label": labels}), folder / "labels.parquet")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="waveform", help="waveform, or NAME for NAME.parquet in --data")
    parser.add_argument("--data", type=Path, help="a folder of Parquet files with a column `label`")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])  # Spark's processes inherit it
    logging.disable(logging.WARNING)

    with tempfile.TemporaryDirectory() as scratch:
        folder, workload = Path(scratch), workloads.named(options.name, options.data)
        workloads.prepare(workload, folder, 1)
        write_rows(workload, folder, 1000, is_shuffled=True)
        seconds(folder, {"trees": "compiled"}, **LABELS)  # this process's imports
        started = time.perf_counter()
        with spark_session(MASTER, "benchmark"):
            seconds(folder, {"spark_master": MASTER}, **LABELS)
            print(f"Starting Spark and running 1,000 rows takes {time.perf_counter() - started:.0f} s.\n")
            print("| keys | labels | trees | local, s | Spark, s | Spark's share (least to most) | bytes a row |")
            print("|---" * 7 + "|")
            for is_shuffled, sections in [(False, {}), (True, LABELS)]:
                write_rows(workload, folder, options.rows, is_shuffled=is_shuffled)
                for trees in ("onnxruntime", "compiled"):
                    runtimes = [{"trees": trees}, {"trees": trees, "spark_master": MASTER}]
                    rounds = [[seconds(folder, own, **sections) for own in runtimes] for _ in range(options.repeats)]
                    shares = [local / spark for local, spark in rounds]
                    stored = sum(file.stat().st_size for file in folder.glob("scores/**/*.parquet"))
                    cells = [*(["shuffled", "all"] if is_shuffled else ["rising", "none"]), trees]
                    cells += [f"{statistics.median(own):.1f}" for own in zip(*rounds, strict=True)]
                    cells.append(f"{statistics.median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})")
                    print(f"| {' | '.join(cells)} | {stored / options.rows:.0f} |", flush=True)


if __name__ == "__main__":
    main()
