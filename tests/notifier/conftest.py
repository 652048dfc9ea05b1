import pytest

from tests.notifier.receivers import MailServer, Receiver


@pytest.fixture
async def receiver():
    async with Receiver() as running:
        yield running


@pytest.fixture
async def mail():
    async with MailServer() as running:
        yield running
