"""The two pipelines, each from the job's source to a new store. As a script, it prints one's time and peak memory."""

import os
import re
import shutil
import subprocess
import sys
import time
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import Any


def ours(folder: Path) -> None:
    import batchcredal

    batchcredal.run_job(folder / "job.toml")


class Mapie:
    """A point prediction and one conformal set, on every core, with no Python loop over rows."""

    def __init__(self, folder: Path) -> None:
        import joblib
        import numpy as np
        import pyarrow as pa
        import pyarrow.parquet as pq
        from mapie.classification import SplitConformalClassifier

        model = joblib.load(folder / "model.joblib")
        model.set_params(
            **{name: len(os.sched_getaffinity(0)) for name in model.get_params() if name.endswith("n_jobs")}
        )
        calibration = pq.read_table(folder / "calibration.parquet")
        self.features = calibration.drop_columns("label").column_names
        self._classes = pa.array(model.classes_)
        self._takes_frames = not all(map(pa.types.is_floating, calibration.select(self.features).schema.types))
        if self._takes_frames:
            # MAPIE tries a model that knows its width on an array of zeros, which CatBoost's categories cannot be.
            shown = ("fit", "predict", "predict_proba", "classes_")
            model = SimpleNamespace(**{name: getattr(model, name) for name in shown})
        self._conformal = SplitConformalClassifier(model, confidence_level=0.9, conformity_score="lac", prefit=True)
        self._conformal.conformalize(self._input(calibration), np.array(calibration["label"].to_pylist()))

    def score(self, rows: Any) -> dict[str, Any]:
        import numpy as np
        import pyarrow as pa

        points, sets = self._conformal.predict_set(self._input(rows))
        offsets = np.concatenate([[0], sets.sum(axis=(1, 2)).cumsum()]).astype(np.int32)
        lists = pa.ListArray.from_arrays(offsets, self._classes.take(np.nonzero(sets)[1]))
        return {"prediction": points, "conformal_set": lists}

    def _input(self, rows: Any) -> Any:
        import numpy as np

        if self._takes_frames:
            return rows.select(self.features).to_pandas()
        return np.ascontiguousarray(np.array([rows[name] for name in self.features], dtype=np.float32).T)


def mapie(folder: Path) -> None:
    import duckdb
    import pyarrow as pa
    import pyarrow.parquet as pq

    job, peer = tomllib.loads((folder / "job.toml").read_text()), Mapie(folder)
    results = (pa.table({"id": batch["id"], **peer.score(batch)}) for batch in _batches(folder, job["source"]))
    if "deliver" in job:
        import deltalake

        deltalake.write_deltalake(folder / job["deliver"][0]["delta"], pa.concat_tables(results))
        return
    if "directory" in job.get("output", {}):
        with ExitStack() as stack:
            for number, rows in enumerate(results):
                if number == 0:
                    writer = stack.enter_context(pq.ParquetWriter(folder / "scores.parquet", rows.schema))
                writer.write_table(rows)
        return
    with duckdb.connect(folder / "scores.duckdb") as connection:
        connection.begin()
        for number, rows in enumerate(map(connection.from_arrow, results)):
            (rows.insert_into if number else rows.create)("predictions")
        connection.commit()


def _batches(folder: Path, source: dict[str, str]) -> Iterator[Any]:
    import duckdb
    import pyarrow.parquet as pq

    if source.get("path", "").endswith(".parquet"):
        yield from pq.ParquetFile(folder / source["path"]).iter_batches(2**16)
        return
    if "iceberg" in source:
        from pyiceberg.catalog import load_catalog

        catalog, _, name = source["iceberg"].partition(".")
        uri = os.environ[f"PYICEBERG_CATALOG__{catalog.upper()}__URI"]
        yield from load_catalog(catalog, uri=uri).load_table(name).scan().to_arrow_batch_reader()
        return
    if (folder / source.get("path", "") / "_delta_log").exists():
        import deltalake

        yield from deltalake.DeltaTable(folder / source["path"]).to_pyarrow_dataset().to_batches(batch_size=2**16)
        return
    with duckdb.connect(folder / source["database"] if "database" in source else ":memory:") as connection:
        rows = connection.table(source["table"]) if "table" in source else connection.read_csv(folder / source["path"])
        yield from rows.to_arrow_reader(2**16)


PIPELINES = {"ours": ours, "mapie": mapie}


def remove_results(folder: Path) -> None:
    (folder / "scores.duckdb").unlink(missing_ok=True)
    for name in ("scores", "delivered"):
        shutil.rmtree(folder / name, ignore_errors=True)


def seconds(name: str, folder: Path) -> float:
    remove_results(folder)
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
