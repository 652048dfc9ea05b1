import pytest

from tests.release import databases


@pytest.fixture(scope="session")
def own_postgres():
    with databases.own_postgres() as server:
        yield server
