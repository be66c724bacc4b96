"""Time the example queries and the report on many nights of results, in both stores."""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tomli_w
import workloads
from sklearn.ensemble import RandomForestClassifier

import batchcredal

EXAMPLES = Path(__file__).parents[1] / "sql/examples"
# The classes that the examples expect. A table's own are dealt out among them.
CLASSES = np.array(["leaves", "pauses", "stays", "upgrades"])
STORES = {"database": ("scores.duckdb", "scores.duckdb"), "directory": ("scores", "scores/catalog.duckdb")}


def prepare(file: Path, folder: Path, nights: int, row_count: int) -> None:
    rng = np.random.default_rng(0)
    rows, labels = workloads.read_labelled(file)
    labels = CLASSES[np.unique(labels, return_inverse=True)[1] % len(CLASSES)]
    training, calibration, pool = np.split(rng.permutation(len(rows)), [len(rows) // 4, len(rows) // 2])
    forest = RandomForestClassifier(random_state=0, n_jobs=-1).fit(rows[training], labels[training])
    sample = workloads.as_table(rows[calibration])
    batchcredal.export_model(forest, sample, folder / "model")
    pq.write_table(sample.append_column("label", [labels[calibration]]), folder / "calibration.parquet")
    source = {"path": "rows.parquet", "key": ["customer_id"], "segments": ["region"]}
    for store, (place, _) in STORES.items():
        job = {"name": "benchmark", "model": "model", "source": source, "output": {store: place}}
        job["calibration"] = {"path": "calibration.parquet", "label": "label"}
        job["labels"] = {"path": "rows.parquet", "label": "label", "timeless": True}
        (folder / f"{store}.toml").write_text(tomli_w.dumps(job))
    for night in range(nights):
        drawn = rng.choice(pool, row_count)
        table = workloads.as_table(rows[drawn] + 0.1 * rows.std(axis=0) * rng.normal(size=rows[drawn].shape))
        regions = rng.choice(["north", "south", "east", "west"], row_count)
        for name, column in {"customer_id": np.arange(row_count), "region": regions, "label": labels[drawn]}.items():
            table = table.append_column(name, pa.array(column))
        pq.write_table(table, folder / "rows.parquet")
        for store in STORES:
            batchcredal.run_job(folder / f"{store}.toml", str(np.datetime64("2027-01-01") + np.timedelta64(night, "D")))


def query_seconds(results: Path, query: str) -> float:
    """From a new connection to the last row, in Arrow. Making a million Python tuples would take a second by itself."""
    started = time.perf_counter()
    with duckdb.connect(results, read_only=True) as connection:
        connection.sql(query).to_arrow_table()
    return time.perf_counter() - started


def command_seconds(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "batchcredal", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a Parquet file with a column `label`, such as letter.parquet")
    parser.add_argument("--nights", type=int, default=20)
    parser.add_argument("--rows", type=int, default=1_000_000, help="a night")
    parser.add_argument("--folder", type=Path, help="where to keep the results, and to find them the next time")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        if not (folder / "model").exists():
            prepare(options.file, folder, options.nights, options.rows)
        print("| seconds | DuckDB file | directory |\n|---|---|---|")
        for example in sorted(EXAMPLES.glob("*.sql")):
            times = (query_seconds(folder / results, example.read_text()) for _, results in STORES.values())
            print(f"| {example.stem} |", *(f"{seconds:.2f} |" for seconds in times), flush=True)
        for name, *rest in [("explain", "--key", 7), ("report", "-o", folder / "report.html")]:
            times = (command_seconds(name, folder / f"{store}.toml", *rest) for store in STORES)
            print(f"| the command `{name}` |", *(f"{seconds:.2f} |" for seconds in times), flush=True)


if __name__ == "__main__":
    main()
