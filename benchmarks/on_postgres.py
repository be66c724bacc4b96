"""From a PostgreSQL table to a PostgreSQL table: time and peak memory, against two scripts that write the same columns.

It starts a server of its own, as the tests do, which has PostgreSQL's default settings but for fsync = off. Each
pipeline runs in a process of its own, and writes one transaction into an empty table with an index on partition_id.
The times include imports, and the memory is the pipeline's alone, without the server's.

The scripts compute no credal set. They fill its columns with the conformal set and the probabilities, so they write as
much as batchcredal's `predictions` holds, for less work. batchcredal also fills its own store, and its other tables.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

CHUNK_ROWS = 2**16
COVERAGE = 0.9
CONSTANTS = {"run_id": 1, "partition_id": "", "model_id": "0123456789abcdef"}
DISTRIBUTIONS = ["probabilities", "reference", "lower_probabilities", "upper_probabilities"]
PEERS_TABLE = """
    CREATE SCHEMA benchmark;
    CREATE TABLE benchmark.predictions (
        id bigint, run_id integer, partition_id text, model_id text, prediction bigint, credal_set bigint[],
        conformal_set bigint[], conformal_was_empty boolean, probabilities real[], reference real[],
        lower_probabilities real[], upper_probabilities real[], automate boolean, conformal_group text,
        conformal_scores real[]
    );
    CREATE INDEX ON benchmark.predictions (partition_id)"""
COLUMNS = """
    SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
    WHERE attrelid = 'benchmark.predictions'::regclass AND attnum > 0 ORDER BY attnum"""


def ours(folder: Path, uri: str) -> None:
    import batchcredal

    batchcredal.run_job(folder / "job.toml")


def pandas_and_mapie(folder: Path, uri: str) -> None:
    """read_sql in chunks from a server-side cursor, MAPIE on every core, and to_sql."""
    import numpy as np
    import pandas as pd
    import sqlalchemy
    from mapie.classification import SplitConformalClassifier

    model, features, rows, labels = _model_and_calibration(folder)
    conformal = SplitConformalClassifier(model, confidence_level=COVERAGE, conformity_score="lac", prefit=True)
    conformal.conformalize(rows, labels)
    engine = sqlalchemy.create_engine(uri.replace("postgresql://", "postgresql+psycopg://"))
    types = dict.fromkeys([*DISTRIBUTIONS, "conformal_scores"], sqlalchemy.ARRAY(sqlalchemy.REAL))
    types |= dict.fromkeys(["credal_set", "conformal_set"], sqlalchemy.ARRAY(sqlalchemy.BIGINT))
    with engine.connect().execution_options(stream_results=True) as reading, engine.begin() as writing:
        for chunk in pd.read_sql_query("SELECT * FROM source", reading, chunksize=CHUNK_ROWS):
            rows = chunk[features].to_numpy(np.float32)
            points, masks = conformal.predict_set(rows)
            sizes = masks.sum(axis=(1, 2))
            sets = [own.tolist() for own in np.split(model.classes_[np.nonzero(masks)[1]], sizes.cumsum()[:-1])]
            results = {"id": chunk["id"], **CONSTANTS, "prediction": points, "credal_set": sets, "conformal_set": sets}
            results |= dict.fromkeys(DISTRIBUTIONS, model.predict_proba(rows).tolist())
            results |= {"conformal_was_empty": sizes == 0, "automate": sizes == 1}
            results |= {"conformal_group": None, "conformal_scores": None}
            pd.DataFrame(results).to_sql(
                "predictions", writing, schema="benchmark", if_exists="append", index=False, dtype=types
            )


def tuned_copy(folder: Path, uri: str) -> None:
    """Binary COPY both ways, one pass of the forest, no Python object for a row, and steps that overlap."""
    from concurrent.futures import ThreadPoolExecutor

    import numpy as np
    import pyarrow as pa
    from adbc_driver_postgresql import dbapi

    model, features, rows, labels = _model_and_calibration(folder)
    scores = np.sort(model.predict_proba(rows)[np.arange(len(labels)), np.searchsorted(model.classes_, labels)])
    threshold = scores[int((1 - COVERAGE) * (len(scores) + 1)) - 1]

    def score(batch: Any) -> Any:
        count = len(batch)
        probabilities = model.predict_proba(np.array([batch[name] for name in features], dtype=np.float32).T)
        masks = probabilities >= threshold
        sizes = masks.sum(axis=1)
        sets = pa.ListArray.from_arrays(np.r_[0, sizes.cumsum()].astype(np.int32), model.classes_[np.nonzero(masks)[1]])
        offsets = np.arange(count + 1, dtype=np.int32) * masks.shape[1]
        lists = pa.ListArray.from_arrays(offsets, probabilities.astype(np.float32).ravel())
        results = {"id": batch["id"], **{name: pa.repeat(value, count) for name, value in CONSTANTS.items()}}
        results |= {"run_id": results["run_id"].cast(pa.int32()), "credal_set": sets, "conformal_set": sets}
        results |= {"prediction": model.classes_[probabilities.argmax(axis=1)], **dict.fromkeys(DISTRIBUTIONS, lists)}
        results |= {"conformal_was_empty": sizes == 0, "automate": sizes == 1}
        results |= {"conformal_group": pa.nulls(count, pa.string()), "conformal_scores": pa.nulls(count, lists.type)}
        return pa.table(results)

    with (
        dbapi.connect(uri) as source,
        dbapi.connect(uri) as target,
        source.cursor() as reading,
        target.cursor() as writing,
        ThreadPoolExecutor(1) as ahead,
    ):
        scored: Iterator[Any] = map(score, reading.execute("SELECT * FROM source").fetch_record_batch())
        coming = ahead.submit(next, scored, None)
        while (results := coming.result()) is not None:
            coming = ahead.submit(next, scored, None)
            # The driver encodes a batch before it sends it, so with small ones the server works meanwhile.
            writing.adbc_ingest("predictions", results.to_reader(512), "append", db_schema_name="benchmark")
        target.commit()


PIPELINES = {"batchcredal": ours, "pandas, MAPIE and to_sql": pandas_and_mapie, "a tuned COPY script": tuned_copy}


def _model_and_calibration(folder: Path) -> tuple[Any, list[str], Any, Any]:
    import joblib
    import numpy as np
    import pyarrow.parquet as pq

    model = joblib.load(folder / "model.joblib").set_params(n_jobs=len(os.sched_getaffinity(0)))
    table = pq.read_table(folder / "calibration.parquet")
    features = table.drop_columns("label").column_names
    return model, features, np.array([table[name] for name in features], np.float32).T, table["label"].to_numpy()


def _prepare(folder: Path, uri: str, row_count: int, trees: str) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    import workloads
    from adbc_driver_postgresql import dbapi

    workloads.prepare(workloads.waveform(np.random.default_rng(0)), folder, row_count)
    file = pq.ParquetFile(folder / "source.parquet")
    with dbapi.connect(uri, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("source", pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches(4096)))
        cursor.execute("VACUUM (FREEZE, ANALYZE) source")  # or the first pipeline to read it would do some of this
    (folder / "source.parquet").unlink()
    source = {"database": uri, "table": "source", "key": ["id"]}
    workloads.write_job(folder, source=source, deliver=[{"database": uri}], runtime={"trees": trees})


def _measure(name: str, folder: Path, uri: str, row_count: int) -> tuple[float, float, list[Any]]:
    """Return a pipeline's seconds and peak megabytes, and the columns that it wrote."""
    import pipelines
    import psycopg

    pipelines.remove_results(folder)
    with psycopg.connect(uri, autocommit=True) as connection:
        connection.execute("DROP SCHEMA IF EXISTS benchmark CASCADE")
        if PIPELINES[name] is not ours:
            connection.execute(PEERS_TABLE)
        connection.execute("CHECKPOINT")
        printed = subprocess.check_output([sys.executable, __file__, "--alone", name, folder, uri])
        (written,) = connection.execute("SELECT count(*) FROM benchmark.predictions").fetchone()
        if written != row_count:
            raise SystemExit(f"{name} wrote {written:,} of {row_count:,} rows.")
        seconds, megabytes = map(float, printed.split())
        return seconds, megabytes, connection.execute(COLUMNS).fetchall()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=1, help="the median time and the highest peak are given")
    parser.add_argument("--trees", default="auto", choices=["auto", "onnxruntime", "compiled"])
    parser.add_argument("--alone", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.alone:
        name, folder, uri = options.alone
        started = time.perf_counter()
        PIPELINES[name](Path(folder), uri)
        # getrusage would count the memory of the parent that forked this process.
        peak_kibibytes = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]
        print(time.perf_counter() - started, int(peak_kibibytes) * 1024 / 1e6)
        return

    sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
    import postgres_server

    with tempfile.TemporaryDirectory() as scratch, postgres_server.serving() as server:
        folder, uri = Path(scratch), server.new_database()
        _prepare(folder, uri, options.rows, options.trees)
        rounds = [[_measure(name, folder, uri, options.rows) for name in PIPELINES] for _ in range(options.repeats)]
    if any(columns != rounds[0][0][2] for _, _, columns in rounds[0]):
        raise SystemExit("The scripts no longer write the columns of `predictions`. Bring PEERS_TABLE up to date.")
    print(f"| {options.rows:,} rows | seconds | peak MB | batchcredal's speed, as a multiple |\n|---|---|---|---|")
    own_seconds = statistics.median(measured[0][0] for measured in rounds)
    for name, measured in zip(PIPELINES, zip(*rounds, strict=True), strict=True):
        seconds = statistics.median(own[0] for own in measured)
        print(f"| {name} | {seconds:.1f} | {max(own[1] for own in measured):.0f} | {seconds / own_seconds:.2f} |")


if __name__ == "__main__":
    main()
