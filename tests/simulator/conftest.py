from contextlib import AsyncExitStack

import anthropic
import pytest

from longturn_simulator import Simulator
from tests.simulator.api import Api


@pytest.fixture
async def serve():
    """Start a simulator, and return the real client pointed at it."""
    async with AsyncExitStack() as stack:

        async def start(script=(), **options):
            simulator = await stack.enter_async_context(Simulator(script, **options))
            client = anthropic.AsyncAnthropic(
                api_key="key",
                base_url=simulator.url,
                max_retries=0,
                http_client=anthropic.DefaultAioHttpClient(),
            )
            return Api(simulator, await stack.enter_async_context(client))

        yield start
