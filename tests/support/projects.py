"""A folder with a real model, real tables and a job file, for tests to vary."""

import hashlib
import json
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import reference
import s3_server
import tomli_w
from click.testing import CliRunner
from platformdirs import user_cache_path
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

import batchcredal
from batchcredal.cli.main import cli
from batchcredal.db.s3_filesystem import S3Reader
from batchcredal.hashing import short_hash

FEATURES = ["age", "tenure_days", "spend", "visits", "my col", 'say "x"']
CLASSES = ["leaves", "pauses", "stays", "upgrades"]
LABELS = {"path": "outcomes.parquet", "label": "outcome"}
NIGHTS = {"path": "features/day={partition}/*.parquet"}
RESULT_TABLES = [
    "predictions",
    "vertices",
    "rejects",
    "calibration_rows",
    "coverage",
    "coverage_by_class",
    "feature_drift",
    "alerts",
    "calibration",
    "automation",
    "tuning",
]
PUBLIC_TABLES = [*RESULT_TABLES, "prediction_history", "classes", "evaluations", "runs"]
FORMULAS = ["sqeuclidean", "l1", "kl", "inner_product"]


def customers(rows):
    values, labels = make_classification(
        rows, len(FEATURES), n_informative=4, n_classes=len(CLASSES), flip_y=0.05, random_state=0
    )
    values = values.round(1)
    values[np.random.default_rng(0).random(values.shape) < 0.03] = np.nan
    table = pl.DataFrame(values, schema=FEATURES).fill_nan(None)
    return table.with_columns(
        customer_id=pl.int_range(rows) + 1,
        region=pl.Series(np.resize(["north", "south", "west"], rows)),
        outcome=pl.Series(np.array(CLASSES)[labels]),
    )


def command(*arguments, stdin=None):
    return CliRunner().invoke(cli, [str(argument) for argument in arguments], stdin, catch_exceptions=False)


def answer(*arguments):
    """What a command prints as JSON."""
    return json.loads(command(*arguments, "--json").stdout)


@contextmanager
def reader_in_another_process(file):
    script = "import sys, duckdb; held = duckdb.connect(sys.argv[1], True); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", script, file], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as reader:
        assert reader.stdout.readline() == b"\n"
        yield reader


@dataclass
class Project:
    folder: Path
    forest: RandomForestClassifier
    features: list[str]
    holdout: pl.DataFrame
    source: pl.DataFrame  # with the labels that its file lacks
    store: str = "database"

    @property
    def url(self):
        """A folder of its own on S3."""
        return f"s3://{s3_server.BUCKET}/{hashlib.md5(bytes(self.folder)).hexdigest()}"

    @property
    def cache(self):
        """Where this machine works for a store on S3."""
        return user_cache_path("batchcredal") / short_hash(f"{self.url}/scores")

    def output(self, name="scores"):
        places = {"database": f"{name}.duckdb", "directory": name, "s3": f"{self.url}/{name}"}
        return {"database" if self.store == "database" else "directory": places[self.store]}

    @property
    def results(self):
        """The file that a reader opens."""
        if self.store == "s3":
            copy = self.folder.with_name(f"{self.folder.name}-catalog") / "catalog.duckdb"
            copy.parent.mkdir(exist_ok=True)
            copy.unlink(missing_ok=True)
            with suppress(s3_server.client().exceptions.NoSuchKey):
                copy.write_bytes(s3_server.read(f"{self.url}/scores", copy.name))
            return copy
        return self.folder / ("scores.duckdb" if self.store == "database" else "scores/catalog.duckdb")

    @classmethod
    def create(cls, folder, table, features, sizes, forest):
        """`table` has `customer_id` and `outcome`. `sizes` are the rows to train on, and to calibrate on."""
        training, holdout, source = table[: sizes[0]], table[sizes[0] : sum(sizes)], table[sum(sizes) :]
        forest.fit(training[features].to_numpy(), training["outcome"].to_numpy())
        batchcredal.export_model(forest, holdout[features], folder / "model")
        holdout.write_parquet(folder / "holdout.parquet")
        source.drop("outcome").write_parquet(folder / "customers.parquet")
        source["customer_id", "outcome"].write_parquet(folder / "outcomes.parquet")
        return cls(folder, forest, features, holdout, source)

    def copy_to(self, folder, store="database"):
        shutil.copytree(self.folder, folder, dirs_exist_ok=True)
        return Project(folder, self.forest, self.features, self.holdout, self.source, store)

    def job(self, **changes):
        """Sections are merged into the usual job's, and None removes a section or a setting."""
        job = {
            "name": "churn",
            "model": "model",
            "source": {"path": "customers.parquet", "key": ["customer_id"]},
            "calibration": {"path": "holdout.parquet", "label": "outcome"},
            "output": {} if self.store == "database" else self.output(),
        }
        for name, change in changes.items():
            job[name] = _present(job.get(name, {}) | change) if isinstance(change, dict) else change
        (self.folder / "job.toml").write_text(tomli_w.dumps(_present(job)), encoding="utf-8")
        return self.folder / "job.toml"

    def run(self, partition=None, force=False, progress=None, **changes):
        return batchcredal.run_job(self.job(**changes), partition, force=force, progress=progress)

    def leftovers(self):
        """Temporary files. Only empty lock files may stay."""
        work = [*self.folder.glob(".*/**/*"), *self.folder.glob("scores/_batchcredal/work/**/*")]
        work += self.folder.glob("scores/_batchcredal/commit")
        if self.store == "s3":
            work += self.cache.rglob("*")
        drafts = [name for name in self.stored_files() if name.endswith(".draft") and ".ended" not in name]
        work = [file for file in work if file.suffix not in (".lock", ".name")]
        return drafts + [file for file in work if file.is_file() or file.name in ("commit", "parts")]

    def stored_files(self):
        """Of a directory, here or on S3, with something that changes when they do."""
        if self.store == "s3":
            return s3_server.keys(f"{self.url}/scores")
        files = (file for file in self.folder.glob("scores/**/*") if file.is_file())
        return {file.relative_to(self.folder / "scores").as_posix(): file.stat().st_mtime_ns for file in files}

    def connect(self, database=None):
        connection = duckdb.connect(self.folder / (database or self.results), read_only=True)
        return self.reaching(connection)

    def reaching(self, connection):
        if self.store == "s3":
            connection.register_filesystem(S3Reader())
        return connection

    def write_source(self, table):
        table.write_parquet(self.folder / "customers.parquet")

    def write_night(self, day, table, under="features"):
        (self.folder / under / f"day={day}").mkdir(parents=True, exist_ok=True)
        table.write_parquet(self.folder / under / f"day={day}/rows.parquet")

    def replace_model(self, labels):
        forest = RandomForestClassifier(5, random_state=0).fit(self.holdout[FEATURES].to_numpy(), labels.to_numpy())
        batchcredal.export_model(forest, self.holdout[FEATURES], self.folder / "model")

    def contents(self):
        """Every current result, without what differs from one attempt to the next."""
        columns = "COLUMNS(lambda name: name NOT IN ('run_id', 'fired_at'))"
        with self.connect() as connection:
            return {
                table: connection.execute(f"SELECT {columns} FROM {table} ORDER BY ALL").fetchall()
                for table in RESULT_TABLES
            }

    def execute(self, script, database):
        with duckdb.connect(self.folder / database) as connection:
            connection.execute("SET file_search_path = ?", [str(self.folder)])
            connection.execute(script)

    def sql(self, query, database=None):
        with self.connect(database) as connection:
            return connection.execute(query).fetchall()

    def table(self, query, database=None):
        with self.connect(database) as connection:
            return connection.sql(query).pl()

    def predictions(self):
        return self.table("SELECT * EXCLUDE (run_id) FROM predictions ORDER BY customer_id")

    def members(self, table):
        """From scikit-learn itself, as nested lists."""
        rows = table[self.features].to_numpy()
        return np.stack([tree.predict_proba(rows) for tree in self.forest.estimators_], axis=1).tolist()

    def positions(self, classes):
        return [self.forest.classes_.tolist().index(value) for value in classes]


def assert_matches_reference(project, discard, coverage=0.9, per_class=True, empty="top", **method):
    """Every stored column of every row, and every vertex. `method` is as for `reference.Credal`."""
    calibration_means = [reference.mean(members) for members in project.members(project.holdout)]
    labels = project.positions(project.holdout["outcome"])
    thresholds = starting = reference.label_thresholds(calibration_means, labels, coverage, per_class)
    if empty == "accretive":
        thresholds = reference.accretive_thresholds(calibration_means, starting)
    calibration = project.table("FROM calibration ORDER BY position")
    assert (_ticks(calibration["threshold"]), _ticks(calibration["uncompleted_threshold"])) == (thresholds, starting)

    vertices = project.table("SELECT * FROM vertices ORDER BY vertex").rows_by_key("customer_id", named=True)
    ensembles, distance = project.members(project.source.sort("customer_id")), method.get("distance", "sqeuclidean")
    points = (
        [None] * len(ensembles) if distance in FORMULAS else batchcredal.reference_points(ensembles, distance).tolist()
    )
    for row, members, point in zip(project.predictions().iter_rows(named=True), ensembles, points, strict=True):
        mean, credal = reference.mean(members), reference.Credal(members, discard, point=point, **method)
        assert project.positions(row["credal_set"]) == credal.set
        assert project.positions([row["prediction"]]) == [credal.prediction]
        assert project.positions(row["conformal_set"]) == reference.label_set(mean, thresholds, empty)
        assert row["conformal_was_empty"] == (not reference.label_set(mean, starting, "keep"))
        assert _ticks(row["probabilities"]) == [reference.on_grid(p) for p in mean]
        assert _ticks(row["reference"]) == [reference.on_grid(p) for p in credal.point]
        assert _ticks(row["lower_probabilities"]) == [reference.on_grid(p) for p in np.min(credal.vertices, axis=0)]
        assert _ticks(row["upper_probabilities"]) == [reference.on_grid(p) for p in np.max(credal.vertices, axis=0)]

        stored = vertices[row["customer_id"]]
        if credal.include_reference:
            first = stored.pop(0)
            assert (first["vertex"], first["members"], first["probabilities"]) == (0, 0, row["reference"])
        assert [vertex["vertex"] for vertex in stored] == list(range(1, len(stored) + 1))
        counted = sorted((tuple(_ticks(vertex["probabilities"])), vertex["members"]) for vertex in stored)
        assert counted == sorted(credal.distinct_kept.items())


def _ticks(stored):
    return [round(value * 1e7) for value in stored]


def _present(settings):
    return {name: value for name, value in settings.items() if value is not None}
