"""Time each feature through each interface, small and large, beside the best thing that a user could assemble."""

import argparse
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import deltalake
import duckdb
import joblib
import numpy as np
import onnxruntime
import pipelines
import pyarrow as pa
import pyarrow.parquet as pq
import skl2onnx
import workloads
from pyiceberg.catalog.sql import SqlCatalog
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import batchcredal
from batchcredal.workflows.calibrate import review_calibration


class Case(NamedTuple):
    name: str
    peer_name: str
    ours: Callable[[], object]
    peer: Callable[[], object]
    reset: Callable[[], object] = lambda: None


def job_case(name: str, folder: Path, **sections: Any) -> Case:
    def reset() -> None:
        workloads.write_job(folder, **sections)
        pipelines.remove_results(folder)

    return Case(name, "MAPIE", lambda: pipelines.ours(folder), lambda: pipelines.mapie(folder), reset)


def python(*arguments: object) -> None:
    ended = subprocess.run([sys.executable, *map(str, arguments)], check=False, capture_output=True)
    if ended.returncode != 4:  # That is for an alert, since the noise in the rows to score counts as drift.
        ended.check_returncode()


def interfaces(folder: Path) -> Iterator[Case]:
    job = job_case("`run_job`", folder)
    yield job
    yield job._replace(
        name="command line",
        ours=lambda: python("-m", "batchcredal", "run", folder / "job.toml"),
        peer=lambda: python(pipelines.__file__, "mapie", folder),
    )
    rows, peer = pq.read_table(folder / "source.parquet"), pipelines.Mapie(folder)
    scorer = batchcredal.Scorer.from_job(folder / "job.toml")
    yield Case("`Scorer`", "MAPIE", lambda: scorer.score(rows), lambda: list(map(peer.score, rows.to_batches(2**16))))
    with duckdb.connect() as connection:
        batchcredal.register_scorer(connection, folder / "job.toml")

        def mapie_sets(row: Any) -> pa.Array:
            return peer.score(pa.Table.from_struct_array(row))["conformal_set"]

        connection.create_function("mapie", mapie_sets, None, "VARCHAR[]", type="arrow")
        connection.execute("CREATE TABLE t AS FROM read_parquet(?)", [str(folder / "source.parquet")])
        ours, theirs = (f"SELECT sum(len({sets})) FROM t" for sets in ("score(t).conformal_set", "mapie(t)"))
        yield Case(
            "DuckDB function", "MAPIE as one", *(lambda q=q: connection.execute(q).fetchall() for q in (ours, theirs))
        )


def sources(folder: Path) -> Iterator[Case]:
    with duckdb.connect(folder / "source.duckdb") as connection:
        connection.execute("CREATE OR REPLACE TABLE t AS FROM read_parquet(?)", [str(folder / "source.parquet")])
        connection.table("t").write_csv(str(folder / "source.csv"))
    yield job_case("from DuckDB", folder, source={"database": "source.duckdb", "table": "t", "key": ["id"]})
    yield job_case("from CSV", folder, source={"path": "source.csv", "key": ["id"]})
    rows = pq.read_table(folder / "source.parquet")
    deltalake.write_deltalake(folder / "delta", rows, mode="overwrite")
    yield job_case("from Delta", folder, source={"path": "delta", "key": ["id"]})
    uri = os.environ["PYICEBERG_CATALOG__LAKE__URI"] = f"sqlite:///{folder}/catalog.db"
    catalog = SqlCatalog("lake", uri=uri, warehouse=str(folder / "iceberg"))
    catalog.create_namespace_if_not_exists("ml")
    catalog.create_table(f"ml.rows_{len(rows)}", rows.schema).append(rows)
    yield job_case("from Iceberg", folder, source={"iceberg": f"lake.ml.rows_{len(rows)}", "key": ["id"]})
    yield job_case("to a directory", folder, output={"directory": "scores"})
    yield job_case("delivered to Delta", folder, deliver=[{"delta": "delivered"}])


def settings(folder: Path) -> Iterator[Case]:
    """The peer has none of these, and does its usual work."""
    yield job_case('`score = "aps"`', folder, conformal={"score": "aps"})


def evaluating(folder: Path) -> Iterator[Case]:
    """The peer's query gives coverage and size by class for one set, and checks nothing."""
    ids, classes = (
        pq.read_table(folder / "source.parquet", columns=["id"]),
        joblib.load(folder / "model.joblib").classes_,
    )
    job_case("", folder).reset(), pipelines.ours(folder)
    workloads.write_job(folder, labels={"path": "labels.parquet", "label": "label"}, alerts={"coverage": False})
    rng = np.random.default_rng(0)

    def by_hand() -> None:
        with duckdb.connect(folder / "scores.duckdb", read_only=True) as connection:
            measures = "label, avg(list_contains(conformal_set, label)::INT), avg(len(conformal_set))"
            query = f"SELECT {measures} FROM predictions JOIN read_parquet(?) USING (id) GROUP BY ALL"
            connection.execute(query, [str(folder / "labels.parquet")]).fetchall()

    def new_labels() -> None:
        pq.write_table(ids.append_column("label", [rng.choice(classes, len(ids))]), folder / "labels.parquet")

    yield Case("`evaluate`", "one SQL join", lambda: batchcredal.evaluate_job(folder / "job.toml"), by_hand, new_labels)


def preparing(folder: Path) -> Iterator[Case]:
    """These depend on the model and the calibration rows, and not on the source."""
    workloads.write_job(folder)
    model = joblib.load(folder / "ours.joblib")
    sample = pq.read_table(folder / "calibration.parquet").drop_columns("label")
    row = np.zeros((1, sample.num_columns), np.float32)
    yield Case(
        "export",
        "skl2onnx",
        lambda: batchcredal.export_model(model, sample, folder / "again"),
        lambda: (folder / "stock.onnx").write_bytes(skl2onnx.to_onnx(model, row).SerializeToString()),
    )
    yield Case(
        "calibrate",
        "MAPIE",
        lambda: review_calibration(folder / "job.toml", None, compare=False),
        lambda: pipelines.Mapie(folder),
    )


def threads(folder: Path) -> Iterator[Case]:
    for trees in ("onnxruntime", "compiled"):
        one, two = (job_case("", folder, runtime={"threads": count, "trees": trees}) for count in (1, 2))
        yield Case(
            f"two threads, {trees}", "one thread", *(lambda c=case: (c.reset(), c.ours()) for case in (two, one))
        )


def networks(folder: Path) -> Iterator[Case]:
    yield job_case("ten MLPs", folder)
    without_vertices = job_case("ten MLPs, no vertices", folder, output={"vertices": "none"})
    yield without_vertices
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = [onnxruntime.InferenceSession(file, options) for file in folder.glob("model/member*.onnx")]
    rows = np.column_stack(pq.read_table(folder / "source.parquet").drop_columns("id").columns)
    rows = rows.astype(np.float64 if "double" in sessions[0].get_inputs()[0].type else np.float32)

    def members(chunk: np.ndarray) -> None:
        for session in sessions:
            session.run(None, {session.get_inputs()[0].name: chunk})

    def bare() -> None:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(members, np.array_split(rows, max(2, len(rows) // 4096))))

    yield without_vertices._replace(peer_name="bare onnxruntime", peer=bare)


def boosters(folder: Path) -> Iterator[Case]:
    yield job_case("five XGBoost members, waveform", folder)
    yield job_case("the same, in onnxruntime", folder, runtime={"trees": "onnxruntime"})


def groups(
    data: Path, large: int
) -> dict[str, tuple[Callable[[], Any], Any, int, list[Callable[[Path], Iterator[Case]]]]]:
    """Each with its workload, its model, its large size and its cases."""
    rng = np.random.default_rng(0)

    def only_job(name: str) -> list[Callable[[Path], Iterator[Case]]]:
        return [lambda folder: iter([job_case(name, folder)])]

    def letter() -> workloads.Workload:
        return workloads.named("letter", data)

    text = make_column_selector(dtype_exclude="number")
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), text), remainder="passthrough"
    )

    def adult() -> workloads.Workload:
        return workloads.with_categories(np.random.default_rng(0), data / "adult.parquet")

    mlps = make_pipeline(StandardScaler(), BaggingClassifier(MLPClassifier((128, 64), max_iter=15), 10, random_state=0))
    return {
        "letter": (letter, None, large, [interfaces, sources, settings, evaluating, threads, preparing]),
        "text": (
            lambda: workloads.with_text(rng, data / "adult.parquet"),
            make_pipeline(encode, workloads.forest()),
            large,
            only_job("adult, with one-hot text, 2 classes"),
        ),
        "classes": (
            lambda: workloads.blobs(rng, 1000),
            RandomForestClassifier(20, random_state=0),
            large // 10,
            only_job("20 trees, 1,000 classes"),
        ),
        "networks": (letter, mlps, large, [networks]),
        "boosters": (
            lambda: workloads.named("waveform", data),
            BaggingClassifier(XGBClassifier(), 5, random_state=0),
            large,
            [boosters],
        ),
        "lightgbm": (adult, workloads.five_lightgbm(), large, only_job("five LightGBM members, adult's categories")),
        "catboost": (
            adult,
            workloads.five_catboost(adult()),
            large,
            only_job("five CatBoost members, adult's categories"),
        ),
        "calibrated": (
            lambda: workloads.named("waveform", data),
            CalibratedClassifierCV(RandomForestClassifier(20, random_state=0, n_jobs=-1), method="isotonic"),
            large,
            only_job("five isotonic folds of 20 trees, waveform"),
        ),
    }


def measure(case: Case, repeats: int) -> tuple[float, float]:
    """The median seconds of ours and of the peer, in turns."""

    def seconds(work: Callable[[], object]) -> float:
        case.reset()
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    rounds = [(seconds(case.ours), seconds(case.peer)) for _ in range(repeats)]
    ours, peer = map(statistics.median, zip(*rounds, strict=True))
    return ours, peer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with letter.parquet and adult.parquet")
    parser.add_argument(
        "groups", nargs="*", help="letter, text, classes, networks, boosters, lightgbm, catboost or calibrated"
    )
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=1, help="of the large tables")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    print("| case | against | rows | ours, s | theirs, s | times as fast |\n" + "|---" * 6 + "|")
    for group, (make_workload, model, large, makers) in groups(options.data, options.rows).items():
        if options.groups and group not in options.groups:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            folder, workload = Path(scratch), make_workload()
            peers_model = workloads.on_intelex(workloads.forest(), workload) if model is None else None
            workloads.prepare(workload, folder, 1, model, peers_model)
            # The small size comes first, and its median leaves out the round that pays for imports.
            for rows, repeats in [(1000, 3), (large, options.repeats)]:
                workloads.write_source(workload, folder, np.arange(rows))
                for make in [make for make in makers if make is not (threads if rows == 1000 else preparing)]:
                    for case in make(folder):
                        ours, peer = measure(case, repeats)
                        cells = [case.name, case.peer_name, "" if make is preparing else f"{rows:,}"]
                        print(
                            "|",
                            " | ".join([*cells, f"{ours:.3g}", f"{peer:.3g}", f"{peer / ours:.2f}"]),
                            "|",
                            flush=True,
                        )
    ours, _ = measure(Case("", "", lambda: python("-m", "batchcredal", "--help"), lambda: None), 5)
    print(f"\n`--help` takes {ours:.2f} s.")


if __name__ == "__main__":
    main()
