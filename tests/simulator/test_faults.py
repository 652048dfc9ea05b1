import anthropic
import pytest

from longturn_simulator import Cut, EndEarly, HttpError, RateLimits, Reply, Stall, StreamError
from tests.simulator.api import user
from tests.support.waiting import until

WORDS = "one two three four"


async def test_injected_errors_come_in_order_before_the_script(serve):
    api = await serve(["Fine"])
    capped = HttpError(429, headers={"retry-after": "5"}, error_code="ramp_limit_exceeded")
    api.simulator.inject(HttpError(529), capped)
    with pytest.raises(anthropic.APIStatusError) as first:
        await api.create()
    with pytest.raises(anthropic.RateLimitError) as second:
        await api.create()
    assert (first.value.status_code, first.value.type) == (529, "overloaded_error")
    assert second.value.response.headers["retry-after"] == "5"
    assert second.value.body["error"]["details"] == {"error_code": "ramp_limit_exceeded"}
    assert (await api.create()).content[0].text == "Fine"


async def test_an_error_event_follows_its_deltas_under_status_200(serve):
    api = await serve([Reply(WORDS, fault=StreamError(after=2))])
    async with api.stream() as stream:
        assert [await anext(stream.text_stream) for _ in range(2)] == ["one", " two"]
        with pytest.raises(anthropic.APIStatusError) as caught:
            await anext(stream.text_stream)
    assert (caught.value.status_code, caught.value.type) == (200, "overloaded_error")


@pytest.mark.parametrize("send", ["create", "streamed"])
async def test_a_cut_is_a_connection_error(serve, send):
    api = await serve([Reply(WORDS, fault=Cut(after=2))])
    with pytest.raises(anthropic.APIConnectionError):
        await getattr(api, send)()


@pytest.mark.parametrize(("after", "sent"), [(0, 0), (3, 3), (99, 4)])
async def test_an_early_end_has_no_message_stop(serve, after, sent):
    api = await serve([Reply(WORDS, fault=EndEarly(after=after))])
    kinds = [event["type"] for event in await api.events()]
    assert kinds.count("content_block_delta") == sent
    assert not {"message_delta", "message_stop"} & set(kinds)


async def test_a_bare_fault_spoils_one_reply_only(serve):
    api = await serve([Reply(WORDS)])
    api.simulator.inject(EndEarly(after=1))
    assert (await api.streamed()).stop_reason is None
    assert (await api.streamed()).stop_reason == "end_turn"


async def test_a_stall_lasts_until_the_client_leaves(serve):
    api = await serve([Reply(WORDS, fault=Stall(after=1))])
    async with api.stream() as stream:
        assert await anext(stream.text_stream) == "one"
        assert (await api.stats())["open_streams"] == 1
    await until(lambda: api.simulator.open_streams == 0)


async def test_stopping_breaks_off_a_stalled_stream(serve):
    api = await serve([Reply(WORDS, fault=Stall(after=1))])
    async with api.stream() as stream:
        await anext(stream.text_stream)
        await api.simulator.stop()
        with pytest.raises(anthropic.APIConnectionError):
            await anext(stream.text_stream)
    assert api.simulator.open_streams == 0


async def test_a_wrong_key_is_refused_on_both_routes(serve):
    api = await serve(api_key="another")
    for attempt in (api.create, api.client.models.list):
        with pytest.raises(anthropic.AuthenticationError):
            await attempt()
    api.simulator.api_key = "key"
    assert "claude-fable-5" in [model.id async for model in api.client.models.list()]


@pytest.mark.parametrize(
    ("limits", "wait"),
    [
        (RateLimits(requests=1), 60),
        (RateLimits(input_tokens=120), 40),
        (RateLimits(output_tokens=60), 41),
    ],
)
async def test_an_empty_bucket_refuses_until_retry_after(serve, limits, wait):
    now, question = 0, user("abcd" * 100)
    api = await serve(["abcd" * 100], limits=limits, clock=lambda: now)
    await api.create(question)
    with pytest.raises(anthropic.RateLimitError) as caught:
        await api.create(question)
    assert caught.value.response.headers["retry-after"] == str(wait)
    assert api.simulator.rate_limited == 1
    now = wait
    assert (await api.create(question)).stop_reason == "end_turn"


async def test_each_model_has_its_own_buckets_and_headers(serve):
    api = await serve(limits=RateLimits(requests=10, input_tokens=500), clock=lambda: 0)
    await api.post(model="another")
    headers = (await api.post(user("abcd" * 100))).headers
    assert headers["anthropic-ratelimit-requests-limit"] == "10"
    assert headers["anthropic-ratelimit-requests-remaining"] == "9"
    assert headers["anthropic-ratelimit-input-tokens-remaining"] == "400"
