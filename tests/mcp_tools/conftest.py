import pytest

from tests.mcp_tools.ledger import Ledger


@pytest.fixture
def stdio(tmp_path):
    return Ledger(tmp_path, "stdio")


@pytest.fixture
def http(tmp_path):
    ledger = Ledger(tmp_path, "http")
    ledger.listen()
    yield ledger
    ledger.stop()


@pytest.fixture(params=["stdio", "http"])
def ledger(request):
    return request.getfixturevalue(request.param)
