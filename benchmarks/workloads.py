"""The benchmarks' tables and forests. No row to score repeats another, which would flatter branch prediction."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import tomli_w
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier, VotingClassifier

import batchcredal

Rows = NDArray[np.float64]
Labels = NDArray[np.generic]

TRAINING_ROWS = {"waveform": 5_000, "letter": 10_000, "covertype": 20_000, "adult": 20_000}
CALIBRATION_ROWS = 4_000
_WRITTEN_AT_ONCE = 250_000


@dataclass(frozen=True)
class Workload:
    training: tuple[Rows, Labels]
    calibration: tuple[Rows, Labels]
    draw: Callable[[int], Rows]


def waveform(rng: np.random.Generator, noise_features: int = 0) -> Workload:
    """Breiman's generator: each class mixes two of three triangular waves, under unit noise."""
    waves = np.maximum(6 - np.abs(np.arange(1, 22) - np.array([[7], [15], [11]])), 0)
    waves = np.pad(waves, [(0, 0), (0, noise_features)])

    def draw(count: int) -> tuple[Rows, Labels]:
        labels, mix = rng.integers(3, size=count), rng.random((count, 1))
        clean = mix * waves[labels] + (1 - mix) * waves[(labels + 1) % 3]
        return clean + rng.normal(size=clean.shape), labels

    return Workload(draw(TRAINING_ROWS["waveform"]), draw(CALIBRATION_ROWS), lambda count: draw(count)[0])


def read_labelled(file: Path) -> tuple[Rows, Labels]:
    """The numeric columns, and `label`."""
    frame = pq.read_table(file).to_pandas()
    labels = np.array(frame.pop("label").tolist())
    return frame.select_dtypes("number").to_numpy(dtype=float), labels


def resampled(rng: np.random.Generator, file: Path) -> Workload:
    """Held-out rows of a real table, drawn with replacement, plus noise of 0.1 standard deviations."""
    rows, labels = read_labelled(file)
    training_rows = TRAINING_ROWS.get(file.stem, min(20_000, len(rows) // 2))
    training, held_out = np.split(rng.permutation(len(rows)), [training_rows])
    calibration, spread = held_out[:CALIBRATION_ROWS], 0.1 * rows.std(axis=0)

    def draw(count: int) -> Rows:
        return rows[rng.choice(held_out, count)] + spread * rng.normal(size=(count, rows.shape[1]))

    return Workload((rows[training], labels[training]), (rows[calibration], labels[calibration]), draw)


def with_text(rng: np.random.Generator, file: Path) -> Workload:
    """Like `resampled`, as data frames that keep the table's text columns."""
    frame = pq.read_table(file).to_pandas()
    frame = frame.drop(columns="split", errors="ignore")
    labels, numbers = np.array(frame.pop("label").tolist()), frame.select_dtypes("number").columns
    frame[numbers] = frame[numbers].astype(float)
    training, held_out = np.split(rng.permutation(len(frame)), [min(20_000, len(frame) // 2)])

    def draw(count: int) -> Any:
        rows = frame.iloc[rng.choice(held_out, count)].copy()
        rows[numbers] += 0.1 * frame[numbers].std().to_numpy() * rng.normal(size=(count, len(numbers)))
        return rows

    calibration = held_out[:CALIBRATION_ROWS]
    return Workload((frame.iloc[training], labels[training]), (frame.iloc[calibration], labels[calibration]), draw)


def with_categories(rng: np.random.Generator, file: Path) -> Workload:
    """Like `with_text`, with pandas categories. NULL is one of them, since CatBoost takes none."""
    texts = (
        pq.read_table(file)
        .to_pandas()
        .drop(columns=["label", "split"], errors="ignore")
        .select_dtypes(exclude="number")
        .fillna("?")
    )
    types = {name: column.astype("category").dtype for name, column in texts.items()}

    def typed(rows: Any) -> Any:
        return rows.fillna(dict.fromkeys(types, "?")).astype(types)

    plain = with_text(rng, file)
    training, calibration = ((typed(rows), labels) for rows, labels in (plain.training, plain.calibration))
    return Workload(training, calibration, lambda count: typed(plain.draw(count)))


def five(booster: Callable[[int], Any]) -> VotingClassifier:
    """Five boosters that differ in their seed. Unlike bagging, a vote hands them the frame with its categories."""
    return VotingClassifier([(str(seed), booster(seed)) for seed in range(5)], voting="soft")


def five_lightgbm() -> VotingClassifier:
    return five(lambda seed: LGBMClassifier(subsample=0.632, subsample_freq=1, random_state=seed, verbose=-1))


def five_catboost(workload: Workload) -> VotingClassifier:
    """Each has 300 trees, and otherwise the defaults, with statistics of combinations of categories."""
    categories = tuple(workload.training[0].select_dtypes("category"))
    quiet = {"verbose": 0, "allow_writing_files": False}
    return five(lambda seed: CatBoostClassifier(300, cat_features=categories, random_seed=seed, **quiet))


def blobs(rng: np.random.Generator, class_count: int, rows_a_class: int = 3) -> Workload:
    """Each class is a centre in 16 dimensions, under unit noise."""
    centres = rng.normal(size=(class_count, 16))

    def draw(count: int) -> tuple[Rows, Labels]:
        labels = np.arange(count) % class_count
        return centres[labels] + rng.normal(size=(count, 16)), labels

    return Workload(draw(max(300, rows_a_class * class_count)), draw(10_000), lambda count: draw(count)[0])


def named(name: str, data: Path | None) -> Workload:
    rng = np.random.default_rng(0)
    if name == "waveform":
        return waveform(rng)
    if data is None:
        raise SystemExit(f"{name} needs --data, a folder with {name}.parquet.")
    return resampled(rng, data / f"{name}.parquet")


def forest(min_samples_leaf: int = 1) -> RandomForestClassifier:
    return RandomForestClassifier(min_samples_leaf=min_samples_leaf, random_state=0, n_jobs=-1)


def on_intelex(model: RandomForestClassifier, workload: Workload) -> Any:
    """The same forest as scikit-learn-intelex fits it, on the same rows as float32. It is the quickest peer."""
    from sklearnex.ensemble import RandomForestClassifier

    rows, labels = workload.training
    # It lacks the newest of scikit-learn's settings, which are at their defaults.
    settings = {name: getattr(model, name) for name in RandomForestClassifier().get_params() if hasattr(model, name)}
    return RandomForestClassifier(**settings).fit(rows.astype(np.float32), labels)


def prepare(workload: Workload, folder: Path, row_count: int, model: Any = None, peers_model: Any = None) -> None:
    """Write the model in both forms, the calibration rows and the rows to score. By default it is `forest()`.

    The peer loads `model.joblib`, which is the same model unless a fitted `peers_model` is given.
    """
    model = (forest() if model is None else model).fit(*workload.training)
    joblib.dump(model, folder / "ours.joblib")
    joblib.dump(model if peers_model is None else peers_model, folder / "model.joblib")
    rows, labels = workload.calibration
    batchcredal.export_model(model, as_table(rows), folder / "model")
    pq.write_table(as_table(rows).append_column("label", pa.array(labels)), folder / "calibration.parquet")
    write_source(workload, folder, np.arange(row_count))
    write_job(folder)


def write_source(workload: Workload, folder: Path, keys: NDArray[np.generic] | pa.Array) -> None:
    def part(start: int) -> pa.Table:
        own_keys = pa.array(keys[start : start + _WRITTEN_AT_ONCE])
        return as_table(workload.draw(len(own_keys))).add_column(0, "id", own_keys)

    with pq.ParquetWriter(folder / "source.parquet", part(0).schema, use_dictionary=False) as writer:
        for start in range(0, len(keys), _WRITTEN_AT_ONCE):
            writer.write_table(part(start))


def write_job(folder: Path, **sections: dict[str, Any]) -> None:
    """Every other setting is at its default."""
    job = {
        "name": "benchmark",
        "model": "model",
        "source": {"path": "source.parquet", "key": ["id"]},
        "calibration": {"path": "calibration.parquet", "label": "label"},
    }
    (folder / "job.toml").write_text(tomli_w.dumps(job | sections))


def as_table(rows: Any) -> pa.Table:
    if isinstance(rows, pd.DataFrame):
        return pa.Table.from_pandas(rows, preserve_index=False)
    return pa.table({f"x{number}": column for number, column in enumerate(rows.T)})
