"""Other tests prove nothing if the faults and fixtures that they rely on do not work."""

import asyncio

import asyncpg
import nats
import pytest

from tests.embedded.probes import query
from tests.support.proxy import Proxy
from tests.support.waiting import until


@pytest.fixture
async def proxy():
    async def echo(reader, writer):
        try:
            writer.write(await reader.readline())
        except ConnectionError:
            pass
        finally:
            writer.close()

    async with await asyncio.start_server(echo, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        async with Proxy(f"tcp://127.0.0.1:{port}") as proxy:
            yield proxy


async def test_a_cut_breaks_connections_and_refuses_new_ones_until_healed(database_url):
    async with Proxy(database_url) as proxy:
        connection = await asyncpg.connect(proxy.url)
        await proxy.cut()
        await until(connection.is_closed)
        with pytest.raises(ConnectionRefusedError):
            await query(proxy.url, "SELECT 1")
        await proxy.heal()
        assert await query(proxy.url, "SELECT 1") == 1


async def test_a_blackhole_holds_traffic_until_healed(proxy):
    await proxy.blackhole()
    reader, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
    writer.write(b"hello\n")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(reader.read(1), 0.1)
    await proxy.heal()
    assert await reader.read() == b"hello\n"
    writer.close()


async def test_a_blackhole_stalls_open_connections(database_url):
    async with Proxy(database_url) as proxy:
        connection = await asyncpg.connect(proxy.url)
        await proxy.blackhole()
        answer = asyncio.create_task(connection.fetchval("SELECT 1"))
        done, _ = await asyncio.wait([answer], timeout=0.1)
        assert not done
        await proxy.heal()
        assert await answer == 1
        await connection.close()


async def test_each_database_is_separate(postgres_server, database_url):
    await query(database_url, "CREATE TABLE mine ()")
    with postgres_server.database() as other:
        assert await query(other, "SELECT to_regclass('mine')") is None


async def test_the_bus_has_jetstream_and_no_streams(nats_url):
    async with await nats.connect(nats_url) as client:
        assert await client.jetstream().streams_info() == []


async def test_until_returns_the_first_truthy_value():
    values = iter([None, 0, "found"])
    assert await until(lambda: asyncio.sleep(0, next(values))) == "found"


async def test_until_shows_the_condition_and_its_last_value():
    jobs = []
    with pytest.raises(AssertionError, match=r"(?s)last returned \[\].*lambda: jobs"):
        await until(lambda: jobs, timeout=0.01)


async def test_until_gives_up_on_a_condition_that_hangs():
    with pytest.raises(AssertionError, match="never returned"):
        await until(asyncio.Event().wait, timeout=0.01)
