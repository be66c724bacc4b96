import logging
import os
import zlib

import postgres_server
import pytest
import s3_server
from hypothesis import settings
from sklearn.ensemble import RandomForestClassifier

pytest.register_assert_rewrite("jobs_of_models", "projects", "targets")

from projects import FEATURES, Project, customers  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    forest = RandomForestClassifier(20, min_samples_leaf=2, random_state=0)
    return Project.create(tmp_path_factory.mktemp("template"), customers(1100), FEATURES, (500, 300), forest)


def pytest_generate_tests(metafunc):
    """Runs a marked test on each store. `ALL_STORES=1 make test` takes every test of both stores to S3 too.

    `make quick` has time for only one of the two local stores in each test. A checksum of the test's name picks which,
    so that the choice never varies, and each store gets about half of the tests.
    """
    marker = next((mark.name for mark in metafunc.definition.iter_markers() if mark.name.endswith("_stores")), None)
    if marker and "store" in metafunc.fixturenames:
        on_s3 = marker == "all_stores" or "ALL_STORES" in os.environ
        local = ["database", "directory"]
        quick = local[zlib.crc32(metafunc.function.__name__.encode()) % len(local)]
        stores = [pytest.param(name, marks=() if name == quick else pytest.mark.slow) for name in local]
        metafunc.parametrize("store", [*stores, *["s3"] * on_s3])


@pytest.hookimpl(tryfirst=True)  # The marks must be there before `-m` selects by them.
def pytest_collection_modifyitems(items):
    """Marks as slow every test that starts an S3 server, PostgreSQL, Spark or a browser."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if parameters.get("store") == "s3" or {"s3", "postgres", "spark", "browser"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server.serving() as (port, _), pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in s3_server.environment(port).items():
            patch.setenv(name, value)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def postgres():
    if postgres_server.programs() is None:
        pytest.skip("PostgreSQL's server is not installed. On Debian: apt-get install postgresql")
    with postgres_server.serving() as server:
        yield server


@pytest.fixture
def warehouse(postgres):
    """The URI of an empty PostgreSQL database."""
    return postgres.new_database()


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
