import pytest
from targets import DeltaFolder, PostgresSchema


@pytest.fixture
def schema(warehouse):
    return PostgresSchema(warehouse)


@pytest.fixture
def lake(tmp_path):
    return DeltaFolder(tmp_path / "lake")


@pytest.fixture(params=["schema", "lake"])
def target(request):
    return request.getfixturevalue(request.param)
