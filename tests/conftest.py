import logging

import pytest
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
    if metafunc.definition.get_closest_marker("both_stores") and "store" in metafunc.fixturenames:
        metafunc.parametrize("store", ["database", "directory"])


@pytest.fixture
def store():
    return "database"


@pytest.fixture
def project(template, tmp_path, store):
    return template.copy_to(tmp_path, store)


@pytest.fixture(autouse=True)
def _undo_command_line_logging():
    yield
    logging.getLogger("batchcredal").handlers.clear()
