"""Members that come as ONNX files from elsewhere, or as probabilities in the table."""

import json

import numpy as np
import onnx
import polars as pl
import pytest
import reference
import skl2onnx
from jobs_of_models import assert_members_are, run_on
from onnx import TensorProto, helper, numpy_helper
from projects import command
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import batchcredal

RNG = np.random.default_rng(0)
IMAGES = RNG.normal(size=(40, 2, 3)).astype(np.float32)
WEIGHTS = RNG.normal(size=(4, 6, 3)).astype(np.float32)  # [members, pixels, classes]
LOGITS = np.einsum("rp,mpk->rmk", IMAGES.reshape(40, 6), WEIGHTS)
TABLE = pl.DataFrame({"image": IMAGES.tolist()})


def network(file, weights, *, rows="rows", last=None, flat_rows=-1, opset=17, **attributes):
    """As a deep-learning library writes it: an image in, and one dense layer."""
    nodes = [helper.make_node("Reshape", ["x", "flat"], ["pixels"]), helper.make_node("MatMul", ["pixels", "w"], ["h"])]
    nodes.append(helper.make_node(last or "Identity", ["h"], ["y"], **attributes))
    constants = [numpy_helper.from_array(weights, "w"), numpy_helper.from_array(np.array([flat_rows, 6]), "flat")]
    given = helper.make_tensor_value_info("x", TensorProto.FLOAT, [rows, 1, 2, 3])
    graph = helper.make_graph(
        nodes, "net", [given], [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)], constants
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), file)
    return file


@pytest.mark.parametrize("options", [{}, {"last": "Softmax", "opset": 9}, {"rows": 1}], ids=str)
def test_a_file_for_each_member(tmp_path, options):
    files = [network(tmp_path / f"net{number}.onnx", weights, **options) for number, weights in enumerate(WEIGHTS)]
    TABLE.with_columns(other=1).write_parquet(tmp_path / "sample.parquet")
    call = ["--sample", tmp_path / "sample.parquet", "--feature", "image", "--classes", 'cat,"a,b",ant', "--json"]
    result = command("export", *files, *call, *([] if "last" in options else ["--logits"]), "-o", tmp_path / "model")
    assert json.loads(result.stdout)["classes"] == ["cat", "a,b", "ant"]
    assert_members_are(run_on(tmp_path, TABLE), softmax(LOGITS, axis=2))


@pytest.mark.parametrize("options", [{}, {"last": "Transpose", "perm": [1, 0, 2]}], ids=["members first", "rows first"])
def test_one_graph_with_an_axis_of_members(tmp_path, options):
    file = network(tmp_path / "all.onnx", WEIGHTS, **options)
    batchcredal.export_onnx(file, TABLE[:4], tmp_path / "model", classes=np.arange(3), logits=True)
    flat = pl.DataFrame({"image": IMAGES.reshape(40, 6)})
    assert_members_are(run_on(tmp_path, flat), softmax(LOGITS, axis=2))


@pytest.mark.parametrize("last", [None, "Sigmoid"])
def test_one_number_stands_for_the_second_of_two_classes(tmp_path, last):
    file = network(tmp_path / "net.onnx", WEIGHTS[0, :, :1], last=last)
    batchcredal.export_onnx([file], TABLE, tmp_path / "model", classes=[False, True], logits=last is None)
    assert_members_are(run_on(tmp_path, TABLE), expit(LOGITS[:, :1, :1] * [-1, 1]))


def test_a_zipmap_names_the_classes_in_its_own_order(tmp_path):
    rows = IMAGES.reshape(40, 6)
    classifier = LogisticRegression().fit(rows, np.resize(["b", "c", "a"], 40))
    onnx.save(skl2onnx.to_onnx(classifier, rows, target_opset=17), tmp_path / "stock.onnx")
    assert batchcredal.export_onnx(tmp_path / "stock.onnx", pl.DataFrame(rows), tmp_path / "model").classes == list(
        "abc"
    )
    batchcredal.export_onnx(tmp_path / "stock.onnx", pl.DataFrame(rows), tmp_path / "model", classes=list("cba"))
    assert_members_are(run_on(tmp_path, pl.DataFrame(rows)), classifier.predict_proba(rows)[:, None, ::-1])


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ({}, {"logits": False}, "For logits, add --logits"),
        ({"last": "Softmax"}, {}, "probabilities already"),
        ({}, {"classes": None}, "does not name its classes"),
        ({}, {"classes": [1, 2]}, "does not fit 2 classes"),
        ({}, {"classes": [1, 1, 2]}, "must differ"),
        ({}, {"output": "z"}, 'no output "z"'),
        ({}, {"features": ["other"]}, "takes 6 numbers a row"),
        ({"rows": 1, "flat_rows": 1}, {}, "dynamic first axis"),
    ],
)
def test_a_graph_that_does_not_fit_is_refused(tmp_path, shape, options, message):
    options = {"classes": [1, 2, 3], "features": ["image"], "logits": True} | options
    with pytest.raises(batchcredal.UsageError, match=message):
        batchcredal.export_onnx(
            network(tmp_path / "net.onnx", WEIGHTS[0], **shape),
            TABLE.with_columns(other=1),
            tmp_path / "model",
            **options,
        )


def test_an_image_with_its_axes_in_another_order_is_refused(tmp_path):
    turned = pl.DataFrame({"image": IMAGES.transpose(0, 2, 1).tolist()})
    with pytest.raises(batchcredal.DataError, match="not 1 x 2 x 3 numbers"):
        batchcredal.export_onnx(
            network(tmp_path / "net.onnx", WEIGHTS[0]), turned, tmp_path / "model", classes=range(3), logits=True
        )


def test_a_file_that_is_not_onnx_is_refused(tmp_path):
    (tmp_path / "net.onnx").write_text("version https://git-lfs")
    with pytest.raises(batchcredal.ModelError, match="as ONNX"):
        batchcredal.export_onnx(tmp_path / "net.onnx", TABLE, tmp_path / "model", classes=[0, 1])


PROBABILITIES = np.random.default_rng(1).multinomial(4, [0.5, 0.3, 0.2], (60, 2)) / 4
LAYOUTS = {
    "a list each": ({"a": PROBABILITIES[:, 0], "b": PROBABILITIES[:, 1]}, {"columns": ["a", "b"]}),
    "a list of lists": ({"all": PROBABILITIES.tolist()}, {"columns": ["all"], "per_column": 2}),
    "a column a class": (
        dict(zip("abcdef", PROBABILITIES.reshape(60, 6).T, strict=True)),
        {"columns": [list("abc"), list("def")]},
    ),
}


@pytest.mark.parametrize(("columns", "members"), LAYOUTS.values(), ids=LAYOUTS)
def test_probabilities_in_the_table_need_no_model(tmp_path, columns, members):
    table = pl.DataFrame(columns | {"outcome": np.resize([7, 8, 9], 60)})
    calibration = {"path": "customers.parquet", "label": "outcome"}
    project = run_on(tmp_path, table, model=None, members=members | {"classes": [7, 8, 9]}, calibration=calibration)
    assert_members_are(project, PROBABILITIES, tolerance=1e-7)
    expected = [[7 + k for k in reference.Credal(row, 0).set] for row in PROBABILITIES.tolist()]
    assert project.predictions()["credal_set"].to_list() == expected
    assert project.sql("SELECT max(members) FROM vertices") == [(2,)]


def test_members_that_round_to_one_distribution_are_one_vertex(tmp_path):
    table = pl.DataFrame({"all": [[[1e-9, 1], [0.5, 0.5], [2e-9, 1]]]})
    project = run_on(tmp_path, table, model=None, members={"columns": ["all"], "per_column": 3, "classes": [0, 1]})
    assert project.sql("SELECT vertex, members, probabilities FROM vertices WHERE vertex > 0") == [
        (1, 2, [0, 1]),
        (2, 1, [0.5, 0.5]),
    ]


def test_probabilities_saved_with_three_decimals_are_taken_and_made_to_sum_to_1(tmp_path):
    rounded = np.random.default_rng(0).dirichlet(np.ones(5), 300).round(3)
    project = run_on(
        tmp_path, pl.DataFrame({"p": rounded}), model=None, members={"columns": ["p"], "classes": list("abcde")}
    )
    assert_members_are(project, (rounded / rounded.sum(axis=1, keepdims=True))[:, None], tolerance=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("columns", [["a", "b"], [["a"], ["b"]]])
@pytest.mark.parametrize("file", ["customers.parquet", "customers.csv"])
def test_one_column_is_the_probability_of_the_second_of_two_classes(tmp_path, columns, file):
    table = pl.DataFrame({"a": [0.25, 1.0, 1.5, None], "b": [0.5, 0.0, 0.5, 0.5]})
    table.with_row_index("customer_id").write_csv(tmp_path / "customers.csv", separator=";", decimal_comma=True)
    members = {"columns": columns, "classes": ["stays", "leaves"]}
    project = run_on(tmp_path, table, model=None, members=members, source={"path": file}, checks={"max_rejected": 0.5})
    assert_members_are(project, [[[0.75, 0.25], [0.5, 0.5]], [[0, 1], [1, 0]]])
    assert project.sql("SELECT reason FROM rejects ORDER BY customer_id") == [
        ("not a distribution",),
        ("missing value",),
    ]
