"""What a receiver is sent, and what its answers lead to."""

from datetime import datetime

import pytest
from aiohttp import web
from standardwebhooks.webhooks import WebhookVerificationError

from longturn.core import limits
from tests.notifier.receivers import SECRET, hang, secret
from tests.notifier.steps import deliveries, metrics, query, says, settled, start
from tests.support.waiting import until


async def test_events_arrive_in_order_and_signed_as_the_log_has_them(stack, receiver):
    texts = ['p\x00ss "wörd"\r\n', *"abcdefghij"]
    await start(stack, says(*texts))

    job = await stack.run(notify=[receiver.url()])

    shown = await settled(stack, job["id"])
    events = [request.verified() for request in receiver.requests]
    log = await stack.events(job["id"])
    assert events == [e for e in log if e["type"] in ("message.sent", "job.completed")]
    assert [event["data"]["text"] for event in events[:-1]] == texts
    assert [(d["id"], d["status"], d["attempts"]) for d in shown] == [
        (request.id, "delivered", 1) for request in receiver.requests
    ]


async def test_a_large_event_points_to_the_whole(stack, receiver, monkeypatch):
    monkeypatch.setattr(limits, "BUS_MESSAGE_BYTES", 10_000)
    await start(stack, ["x" * 20_000])

    await stack.run(notify=[receiver.url()])

    event = (await receiver.got())[0].verified()
    assert len(event["data"]["output"]) < 3000
    assert len((await stack.get(event["dataref"]))["data"]["output"]) == 20_000


async def test_every_secret_signs_unless_the_target_has_its_own(stack, receiver):
    own = {"url": receiver.url("/own"), "secret": secret("c"), "all_jobs": True}
    await start(stack, webhook_secret=f"{SECRET},{secret('b')}", notify_targets={"own": own})

    await stack.run(notify=[receiver.url()])

    (rotated,), (separate,) = await receiver.got(), await receiver.got(path="/own")
    assert rotated.verified(SECRET) == rotated.verified(secret("b"))
    assert separate.verified(secret("c"))["type"] == "job.completed"
    with pytest.raises(WebhookVerificationError):
        separate.verified(SECRET)


async def test_without_a_secret_webhooks_go_unsigned_and_the_log_says_so(stack, receiver, caplog):
    await start(stack, webhook_secret=None)

    await stack.run(notify=[receiver.url()])

    (request,) = await receiver.got()
    assert "webhook-signature" not in request.headers
    assert "webhooks_unsigned" in caplog.messages


async def test_each_kind_of_answer_has_its_outcome(stack, receiver):
    async def endless(request):
        reply = web.StreamResponse()
        await reply.prepare(request)
        await reply.write(b"x" * 2**20)
        await hang(request)

    def redirect(_):
        return web.Response(status=307, headers={"Location": receiver.url("/elsewhere")})

    def hang_up(request):
        request.transport.abort()
        return 204

    expected = {
        receiver.url("/flaky", 500, 404, 200): ("delivered", 3, "HTTP 200"),
        receiver.url("/broken", 500): ("failed", 3, "HTTP 500"),
        receiver.url("/moved", redirect): ("failed", 3, "HTTP 307; redirects are not followed"),
        receiver.url("/endless", endless): ("delivered", 1, "HTTP 200"),
        receiver.url("/rude", hang_up): ("failed", 3, "the connection was lost"),
    }
    notifier = await start(stack, notify_retry_seconds=[0.01, 0.01])

    job = await stack.run(notify=list(expected))

    shown = await settled(stack, job["id"])
    assert {d["target"]: (d["status"], d["attempts"], d["detail"]) for d in shown} == expected
    assert not receiver.at("/elsewhere")
    assert len({(request.id, request.body) for request in receiver.at("/flaky")}) == 1
    counts = await metrics(stack, notifier)
    outcomes = ("delivered", "retried", "failed")
    assert [counts["longturn_deliveries_total", "webhook", o] for o in outcomes] == [2, 8, 3]
    assert counts["longturn_delivery_duration_seconds_count", "webhook"] == 13


async def test_a_receiver_that_never_answers_times_out(stack, receiver):
    await start(stack, notify_timeout_seconds=0.1, notify_retry_seconds=[])

    job = await stack.run(notify=[receiver.url("/hook", hang)])

    (shown,) = await settled(stack, job["id"])
    assert (shown["status"], shown["detail"]) == ("failed", "timed out")


async def test_retry_after_postpones_the_next_attempt(stack, receiver):
    notifier = await start(stack)
    busy = web.Response(status=429, headers={"Retry-After": "3600"})

    job = await stack.run(notify=[receiver.url("/hook", busy)])

    async def tried():
        return [d for d in await deliveries(stack, job["id"]) if d["attempts"]]

    (shown,) = await until(tried)
    last, next_ = (datetime.fromisoformat(shown[at]) for at in ("updated_at", "next_attempt_at"))
    assert (next_ - last).total_seconds() == pytest.approx(3600, abs=0.01)
    gauges = await metrics(stack, notifier)
    assert gauges["longturn_deliveries_pending",] == 1
    assert gauges["longturn_oldest_pending_delivery_age_seconds",] > 0


async def test_410_ends_the_jobs_deliveries_to_that_target_only(stack, receiver):
    await start(stack, says("One."))

    job = await stack.run(notify=[receiver.url("/gone", 410), receiver.url()])

    shown = await settled(stack, job["id"])
    assert [d["status"] for d in shown if d["target"].endswith("/gone")] == ["gone", "skipped"]
    assert (len(receiver.at("/gone")), len(receiver.at())) == (1, 2)


async def test_a_job_without_targets_leaves_nothing_behind(stack):
    notifier = await start(stack, says("One."))

    job = await stack.run()

    assert await settled(stack, job["id"]) == []
    series = await metrics(stack, notifier)
    assert [v for k, v in series.items() if k[0] == "longturn_deliveries_total"] == [0] * 10
    assert series["longturn_deliveries_pending",] == 0


async def test_deliveries_come_in_pages(stack, receiver):
    await start(stack, says("One."))
    job = await stack.run(notify=[receiver.url("/a"), receiver.url("/b")])
    whole = await settled(stack, job["id"])

    first = await stack.get(f"/v1/jobs/{job['id']}/deliveries?limit=3")
    second = await stack.get(f"/v1/jobs/{job['id']}/deliveries?limit=3&cursor={first['cursor']}")

    assert (first["deliveries"], second["deliveries"]) == (whole[:3], whole[3:])
    assert (len(whole), second["cursor"]) == (4, None)


async def test_deleting_a_job_deletes_its_deliveries(stack, receiver):
    await start(stack, notify_retry_seconds=[3600])
    job = await stack.run(notify=[receiver.url("/hook", 500)])
    await receiver.got()

    await stack.call("DELETE", f"/v1/jobs/{job['id']}")

    assert not await query(stack, "SELECT FROM longturn.deliveries")
    assert (await stack.call("GET", f"/v1/jobs/{job['id']}/deliveries"))[0] == 404
