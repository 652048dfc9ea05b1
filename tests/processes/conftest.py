import pytest

from tests.processes.scene import LEASE, Scene
from tests.support.deployment import Deployment
from tests.support.proxy import Proxy


@pytest.fixture
def scene(stack, tmp_path):
    stack.settings["lease_seconds"] = LEASE
    scene = Scene(stack, tmp_path)
    yield scene
    scene.release()


@pytest.fixture
async def deployment(stack, tmp_path, database_url, nats_url):
    """For the services that must be real processes. The rest are cheaper in `stack`."""
    model_url = stack.model.url
    async with Deployment(tmp_path, database_url, nats_url, model_url, lease_seconds=LEASE) as ours:
        yield ours
        print(ours.logs())  # pytest shows it only if the test has failed
        assert not ours.errors()


@pytest.fixture
async def links(stack, database_url, nats_url):
    """Proxies between all the services of `stack` and each server."""
    async with Proxy(database_url) as postgres, Proxy(nats_url) as nats:
        stack.settings |= {"database_url": postgres.url, "nats_url": nats.url}
        yield {"Postgres": postgres, "NATS": nats}
