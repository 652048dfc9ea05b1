import pytest

from longturn_simulator import RateLimits
from tests.simulator.api import assistant, call, result, text, tool, user

THOUSAND = "abcd" * 1000
MARK = {"type": "ephemeral"}
HOUR = {"type": "ephemeral", "ttl": "1h"}


async def billed(api, *messages, **fields):
    """Tokens that were uncached, written and read."""
    usage = (await api.streamed(*messages, **{"cache_control": MARK} | fields)).usage
    return usage.input_tokens, usage.cache_creation_input_tokens, usage.cache_read_input_tokens


async def test_a_growing_conversation_reads_what_it_wrote(serve):
    api = await serve()
    assert await billed(api, user(THOUSAND)) == (0, 1000, 0)
    assert await billed(api, user(THOUSAND), assistant("Yes"), user("More")) == (0, 2, 1000)


async def test_nothing_is_cached_without_a_marker_or_below_the_minimum(serve):
    api = await serve()
    assert await billed(api, user(THOUSAND), cache_control=None) == (1000, 0, 0)
    assert await billed(api, user("abcd" * 511)) == (511, 0, 0)


@pytest.mark.parametrize(("marker", "lifetime"), [(MARK, 300), (HOUR, 3600)])
async def test_an_entry_lives_for_its_ttl_after_each_use(serve, marker, lifetime):
    now, reads = 0, []
    api = await serve(clock=lambda: now)
    for gap in (0, lifetime - 1, lifetime - 1, lifetime):
        now += gap
        reads.append((await billed(api, user(THOUSAND), cache_control=marker))[2])
    assert reads == [0, 1000, 1000, 0]


async def test_writes_are_split_by_ttl(serve):
    api = await serve()
    system = [text(THOUSAND, cache_control=HOUR)]
    split = (await api.create(user("abcd"), system=system, cache_control=MARK)).usage.cache_creation
    assert (split.ephemeral_1h_input_tokens, split.ephemeral_5m_input_tokens) == (1000, 1)


@pytest.mark.parametrize(("added", "read"), [(19, 1000), (20, 0)])
async def test_a_read_looks_back_twenty_positions(serve, added, read):
    api = await serve()
    await billed(api, user(THOUSAND))
    assert (await billed(api, user(THOUSAND, *["More"] * added)))[2] == read


async def test_parallel_calls_are_one_position(serve):
    api = await serve()
    await billed(api, user(THOUSAND))
    ids = [f"c{n}" for n in range(30)]
    step = assistant(*map(call, ids)), user(*map(result, ids))
    assert (await billed(api, user(THOUSAND), *step))[2] == 1000


@pytest.mark.parametrize(
    ("change", "read"),
    [
        ({}, 2000),
        ({"output_config": {"effort": "low"}}, 1000),
        ({"tools": [tool()]}, 0),
        ({"model": "another"}, 0),
    ],
)
async def test_a_change_loses_the_cache_from_its_level_on(serve, change, read):
    api = await serve()
    system = [text(THOUSAND, cache_control=MARK)]
    await billed(api, user(THOUSAND), system=system)
    assert (await billed(api, user(THOUSAND), system=system, **change))[2] == read


async def test_reordered_arguments_miss_the_cache(serve):
    api = await serve()
    await billed(api, user(THOUSAND), assistant(call("a", x=1, y=2)), user(result("a")))
    reordered = user(THOUSAND), assistant(call("a", y=2, x=1)), user(result("a"))
    assert (await billed(api, *reordered))[2] == 0


async def test_reads_are_free_of_the_rate_limit(serve):
    api = await serve(limits=RateLimits(input_tokens=1000), clock=lambda: 0)
    await billed(api, user(THOUSAND))
    assert await billed(api, user(THOUSAND)) == (0, 0, 1000)
