"""Every public name is documented, with examples that run."""

import inspect
import shutil
import tomllib
from pathlib import Path
from typing import Any

import pytest
from docstring_examples import assert_examples_run
from projects import command

import batchcredal

METHODS = [getattr(batchcredal.Scorer, name) for name in ("from_job", "from_model", "score", "vertices", "rejects")]
FUNCTIONS = [item for name in batchcredal.__all__ if inspect.isfunction(item := getattr(batchcredal, name))]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    command("demo", folder := tmp_path_factory.mktemp("demo") / "churn")
    return folder


@pytest.mark.slow
# The example of `score_spark` runs among the tests of Spark, which have a session.
@pytest.mark.parametrize("name", sorted(set(batchcredal.__all__) - {"score_spark"}))
def test_the_examples_run(name, demo, tmp_path, monkeypatch):
    shutil.copytree(demo, tmp_path / "churn")
    monkeypatch.chdir(tmp_path)
    assert_examples_run(name)


@pytest.mark.parametrize("function", FUNCTIONS + METHODS, ids=lambda function: function.__name__)
def test_each_parameter_is_described_and_has_a_real_type(function):
    described = inspect.getdoc(function)
    for name, parameter in inspect.signature(function).parameters.items():
        assert name == "self" or (name in described and parameter.annotation not in (parameter.empty, Any))
    assert "Raises\n" in described and "Examples\n" in described


def test_the_version_is_the_projects():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert batchcredal.__version__ == project["version"]
