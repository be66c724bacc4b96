"""The two pipelines, each from files on disk to a new DuckDB file. As a script, it prints one's peak memory."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path


def ours(folder: Path) -> None:
    import batchcredal

    batchcredal.run_job(folder / "job.toml")


def mapie(folder: Path) -> None:
    """A point prediction and one conformal set, streamed, with no Python loop over rows."""
    import duckdb
    import joblib
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    from mapie.classification import SplitConformalClassifier

    forest = joblib.load(folder / "forest.joblib").set_params(n_jobs=len(os.sched_getaffinity(0)))
    classes = pa.array(forest.classes_)
    calibration = pq.read_table(folder / "calibration.parquet")
    features = calibration.drop_columns("label").column_names

    def matrix(table: pa.Table | pa.RecordBatch) -> np.ndarray:
        return np.ascontiguousarray(np.array([table[name] for name in features], dtype=np.float32).T)

    conformal = SplitConformalClassifier(forest, confidence_level=0.9, conformity_score="lac", prefit=True)
    conformal.conformalize(matrix(calibration), np.array(calibration["label"].to_pylist()))
    with duckdb.connect(folder / "scores.duckdb") as connection:
        connection.begin()
        for number, batch in enumerate(pq.ParquetFile(folder / "source.parquet").iter_batches(2**16)):
            points, sets = conformal.predict_set(matrix(batch))
            offsets = np.concatenate([[0], sets.sum(axis=(1, 2)).cumsum()]).astype(np.int32)
            lists = pa.ListArray.from_arrays(offsets, classes.take(np.nonzero(sets)[1]))
            results = connection.from_arrow(pa.table({"id": batch["id"], "prediction": points, "conformal_set": lists}))
            (results.insert_into if number else results.create)("predictions")
        connection.commit()


PIPELINES = {"ours": ours, "mapie": mapie}


def seconds(name: str, folder: Path) -> float:
    (folder / "scores.duckdb").unlink(missing_ok=True)
    started = time.perf_counter()
    PIPELINES[name](folder)
    return time.perf_counter() - started


def alone(name: str, folder: Path) -> tuple[float, float]:
    """The seconds, imports included, and the peak megabytes of a pipeline in a process of its own."""
    printed = subprocess.run([sys.executable, __file__, name, folder], check=True, stdout=subprocess.PIPE).stdout
    elapsed, megabytes = map(float, printed.split())
    return elapsed, megabytes


if __name__ == "__main__":
    elapsed = seconds(sys.argv[1], Path(sys.argv[2]))
    # getrusage would count the memory of the parent that forked this process.
    peak_kibibytes = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]
    print(elapsed, int(peak_kibibytes) * 1024 / 1e6)
