import logging
import os

import pytest
import s3_server
from hypothesis import settings
from sklearn.ensemble import RandomForestClassifier

pytest.register_assert_rewrite("jobs_of_models", "projects")

from projects import FEATURES, Project, customers  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    forest = RandomForestClassifier(20, min_samples_leaf=2, random_state=0)
    return Project.create(tmp_path_factory.mktemp("template"), customers(1100), FEATURES, (500, 300), forest)


def pytest_generate_tests(metafunc):
    """`ALL_STORES=1 make test` takes every test of both stores to S3 too, which is slow."""
    marker = next((mark.name for mark in metafunc.definition.iter_markers() if mark.name.endswith("_stores")), None)
    if marker and "store" in metafunc.fixturenames:
        on_s3 = marker == "all_stores" or "ALL_STORES" in os.environ
        metafunc.parametrize("store", ["database", "directory", *["s3"] * on_s3])


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server.serving() as (port, _), pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in s3_server.environment(port).items():
            patch.setenv(name, value)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def store():
    return "database"


@pytest.fixture(autouse=True)
def _server_for_a_store_on_s3(request, store):
    if store == "s3":
        request.getfixturevalue("s3")
    yield
    if store == "s3" or "s3" in request.fixturenames:
        s3_server.empty()


@pytest.fixture
def project(template, tmp_path, store):
    return template.copy_to(tmp_path, store)


@pytest.fixture(autouse=True)
def _undo_command_line_logging():
    yield
    logging.getLogger("batchcredal").handlers.clear()
