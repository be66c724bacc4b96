import logging
import os
import zlib
from collections import defaultdict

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


LOCAL_STORES = ["database", "directory"]
EVERY_STORE = "ALL_STORES" in os.environ


def pytest_generate_tests(metafunc):
    """Runs a marked test on each store. `ALL_STORES=1 make test` takes every test of both stores to S3 too."""
    nearest = next((mark.name for mark in metafunc.definition.iter_markers() if mark.name.endswith("_stores")), None)
    if nearest and "store" in metafunc.fixturenames:
        metafunc.parametrize("store", LOCAL_STORES + ["s3"] * (EVERY_STORE or nearest == "all_stores"))


@pytest.hookimpl(tryfirst=True)  # The marks must be there before `-m` selects by them.
def pytest_collection_modifyitems(config, items):
    """Shares the cases of a test between the two local stores, and marks the slow ones.

    A test with several cases runs each on one store, in turns, unless `ALL_STORES=1`. A test with only one runs it on
    both, but `make quick` has time for only one. A checksum of the test's name picks the store of the first turn, so
    that the choice never varies. Every test that starts an S3 server, PostgreSQL, Spark or a browser is slow.
    """
    by_test_and_store = defaultdict(list)
    for item in items:
        store = item.callspec.params.get("store") if hasattr(item, "callspec") else None
        if store == "s3" or {"s3", "postgres", "spark", "browser"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        if store in LOCAL_STORES and any(mark.name.endswith("_stores") for mark in item.iter_markers()):
            by_test_and_store[item.function, store].append(item)
    left_out = []
    for (function, store), cases in by_test_and_store.items():
        for turn, item in enumerate(cases, zlib.crc32(function.__name__.encode())):
            if store != LOCAL_STORES[turn % 2]:
                item.add_marker(pytest.mark.slow)
                left_out += [item] * (len(cases) > 1 and not EVERY_STORE)
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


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
