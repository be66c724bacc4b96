"""The demo's files: a forest on scikit-learn's bundled digits, three tables and a job."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.datasets import load_digits

from batchcredal.errors import UsageError
from batchcredal.export.exporting import export_model
from batchcredal.export.train.forests import ForestOptions

# A job file with this line marks a folder as an earlier demo, which may be written over.
_NAME_LINE = 'name = "digits-demo"'
# The images that are left after these two sets are the ones that the job scores.
_TRAINING_ROWS = 500
_CALIBRATION_ROWS = 600

_JOB = f"""\
{_NAME_LINE}
model = "model"

[source]
path = "images.parquet"
key = ["image_id"]

[calibration]
path = "calibration.parquet"
label = "digit"

[labels]
path = "outcomes.parquet"
label = "digit"

[credal]
discard = 0.5

[conformal]
coverage = 0.95

# Showing an error of at most 5%, the default, would take 80 calibration rows of each digit. There are about 60.
[automation]
max_error = 0.1

[output]
database = "scores.duckdb"
"""


def write_demo(directory: Path) -> Path:
    """Write the demo's model, tables and job file to a folder, and return the path of the job file."""
    job = directory / "job.toml"
    is_earlier_demo = job.is_file() and _NAME_LINE.encode() in job.read_bytes()
    if directory.exists() and not is_earlier_demo and (not directory.is_dir() or any(directory.iterdir())):
        raise UsageError(f"{directory} already holds something else. Give the demo a new or empty folder.")
    directory.mkdir(parents=True, exist_ok=True)
    if not is_earlier_demo:  # the demo invites its user to edit the job
        job.write_text(_JOB, encoding="utf-8")

    digits = load_digits()
    pixels = dict(zip(digits.feature_names, digits.data.T, strict=True))
    table = pa.table({"image_id": np.arange(1, len(digits.target) + 1), **pixels, "digit": digits.target})
    shuffled = np.random.default_rng(0).permutation(table.num_rows)
    training, calibration, new = map(np.sort, np.split(shuffled, np.cumsum([_TRAINING_ROWS, _CALIBRATION_ROWS])))

    forest = ForestOptions().forest().fit(digits.data[training], digits.target[training])
    export_model(forest, table.take(calibration).select(list(pixels)), directory / "model")
    pq.write_table(table.take(calibration), directory / "calibration.parquet")
    pq.write_table(table.take(new).drop_columns("digit"), directory / "images.parquet")
    pq.write_table(table.take(new).select(["image_id", "digit"]), directory / "outcomes.parquet")
    return job
