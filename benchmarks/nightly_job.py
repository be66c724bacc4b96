"""A real job on a real table, to which the simulations deliver one night after another."""

from pathlib import Path

import duckdb
import pandas as pd
import tomli_w
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import batchcredal

LABEL_DELAY = 3


class NightlyJob:
    """It trains a default forest. Each table has the features and `label`, and a night's has `id` too."""

    def __init__(self, folder: Path, training: pd.DataFrame, calibration: pd.DataFrame) -> None:
        self.folder = folder
        encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
        columns = make_column_transformer(
            (encoder, make_column_selector(dtype_exclude="number")), remainder="passthrough"
        )
        self.model = make_pipeline(columns, RandomForestClassifier(random_state=0, n_jobs=-1))
        self.model.fit(training.drop(columns="label"), training["label"])
        batchcredal.export_model(self.model, calibration[training.columns.drop("label")][:1000], folder / "model")
        calibration.to_parquet(folder / "calibration.parquet", index=False)
        self._unlabelled: list[tuple[str, pd.DataFrame]] = []

    def file(self, name: str, store: str = "database", **sections: dict[str, object]) -> Path:
        job = {
            "name": "nights",
            "model": "model",
            "source": {"path": "rows-{partition}.parquet", "key": ["id"]},
            "calibration": {"path": "calibration.parquet", "label": "label"},
            "labels": {"path": "labels-{partition}.parquet", "label": "label"},
            "output": {store: f"{name}.duckdb" if store == "database" else name},
        }
        (self.folder / f"{name}.toml").write_text(tomli_w.dumps(job | sections))
        return self.folder / f"{name}.toml"

    def deliver(self, day: str, rows: pd.DataFrame, labelled: int | None = None) -> None:
        """Write tonight's rows, and the labels of an earlier night. Only the first `labelled` rows will get one."""
        rows.drop(columns="label").to_parquet(self.folder / f"rows-{day}.parquet", index=False)
        self._unlabelled.append((day, rows[["id", "label"]][:labelled]))
        self.deliver_labels(LABEL_DELAY)

    def deliver_labels(self, withheld: int = 0) -> None:
        while len(self._unlabelled) > withheld:
            day, labels = self._unlabelled.pop(0)
            labels.to_parquet(self.folder / f"labels-{day}.parquet", index=False)

    def sql(self, name: str, query: str) -> list[tuple]:
        with duckdb.connect(self.folder / f"{name}.duckdb", read_only=True) as connection:
            return connection.execute(query).fetchall()
