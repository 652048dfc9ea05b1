import pytest

from longturn_notifier import service
from tests.notifier.receivers import MailServer, Receiver


@pytest.fixture(autouse=True)
def looks_often(monkeypatch):
    """Or each event, and each retry, would wait up to a second for the notifier to look."""
    monkeypatch.setattr(service, "NOTICE_SECONDS", 0.05)
    monkeypatch.setattr(service, "DUE_SECONDS", 0.1)


@pytest.fixture
async def receiver():
    async with Receiver() as running:
        yield running


@pytest.fixture
async def mail():
    async with MailServer() as running:
        yield running
