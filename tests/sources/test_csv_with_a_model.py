"""What the model knows of its features and classes decides how the text of a CSV file is read."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import batchcredal
from batchcredal.errors import DataError


def use_model_of(project, categories, classes):
    """A model that predicts each class from the category in the same place of the feature "kind"."""
    rows = pd.DataFrame({"kind": categories * 20})
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    pipeline = make_pipeline(encoder, RandomForestClassifier(5, bootstrap=False, random_state=0))
    batchcredal.export_model(pipeline.fit(rows, classes * 20), rows, project.folder / "model")


def run_on(project, text, source=(), **sections):
    (project.folder / "rows.csv").write_text(text, encoding="utf-8")
    source = {"path": "rows.csv", "key": ["id"]} | dict(source)
    project.run(source=source, calibration=None, credal={"discard": 0}, **sections)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("categories", "written"),
    [
        (["K\u00f6ln", "Bonn", "Ulm"], ["Ko\u0308ln", " Bonn ", "Ulm"]),
        ([" Private", " State", "Ulm\xa0"], ["Private", " State", "Ulm\xa0"]),
        (["a", " a", "b"], ["a", " a", "b "]),
        ([1.0, 2.5, np.nan], ["1,0", "2,5", "NA"]),
        (["1", "2", "NA"], ["1", "2", "NA"]),
    ],
)
def test_a_value_names_its_category_though_the_column_is_also_kept(project, categories, written):
    use_model_of(project, categories, [0, 1, 2])
    run_on(project, "id;kind\n" + "".join(f"{n};{kind}\n" for n, kind in enumerate(written)), {"keep": ["kind"]})
    assert project.sql("SELECT prediction FROM predictions ORDER BY id") == [(0,), (1,), (2,)]


def test_the_features_alone_find_the_header_below_a_title(project):
    use_model_of(project, ["a", "b"], [0, 1])
    run_on(project, "Kinds\n\nkind|note\nb|\na|\n", {"key": None})
    assert project.sql("SELECT prediction FROM predictions ORDER BY row_number") == [(1,), (0,)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("classes", "written", "labelled", "unknown"),
    [
        ([0, 1], ["NA", "1"], 1, 0),
        ([False, True], ["?", " TRUE"], 1, 0),
        (["no", "yes"], ["n/a", " yes "], 1, 0),
        (["EU", "NA"], ["NA", "Asia"], 1, 1),
        ([" >50K", "caf\u00e9"], [">50K", "cafe\u0301"], 2, 0),
    ],
)
def test_a_label_is_a_class_or_missing_or_unknown(project, classes, written, labelled, unknown):
    use_model_of(project, ["a", "b"], classes)
    run_on(project, "id,kind,y\n1,a,{}\n2,b,{}\n".format(*written), labels={"path": "rows.csv", "label": "y"})
    assert project.sql("SELECT rows_labelled, rows_unknown FROM evaluations") == [(labelled, unknown)]


def test_an_ambiguous_date_in_the_labels_is_named_with_its_line(project):
    (project.folder / "labels.csv").write_text("customer_id,outcome,day\n1,stays,01/02/2027\n")
    with pytest.raises(DataError, match='"01/02/2027" in line 2 of'):
        project.run("2027-02-01", labels={"path": "labels.csv", "label": "outcome", "partition_column": "day"})


@pytest.mark.slow
def test_a_file_with_hundreds_of_features_fits_the_default_memory(project):
    rows = pd.DataFrame(np.random.default_rng(0).random((20, 300))).add_prefix("x")
    forest = RandomForestClassifier(3, bootstrap=False, random_state=0).fit(rows, np.arange(20) % 2)
    batchcredal.export_model(forest, rows, project.folder / "model")
    run_on(project, rows.rename_axis("id").to_csv())
    assert project.sql("SELECT list(prediction ORDER BY id) FROM predictions") == [([0, 1] * 10,)]
