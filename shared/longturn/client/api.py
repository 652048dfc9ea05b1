"""`AsyncClient`, with one method for each route. The blocking `Client` wraps these methods."""

import asyncio
import contextlib
import json
import math
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from datetime import datetime
from typing import Any, Self

from longturn.client import stream
from longturn.client.files import Files, attach
from longturn.client.history import HistoryMethods
from longturn.client.lists import ListMethods
from longturn.client.memory import MemoryMethods
from longturn.client.owners import OwnerMethods, as_text
from longturn.client.schedules import ScheduleMethods
from longturn.client.transport import Transport, api_path, decode, job_path
from longturn.core.model.definition import Effort
from longturn.core.model.values import Content
from longturn.service import ids
from longturn.views import (
    AgentInfo,
    AgentList,
    DeliveryPage,
    Event,
    Identity,
    IdentityPage,
    Job,
    SignalReceipt,
)

RETRY_SECONDS = 30.0
POLL_SECONDS = 50.0  # under the minute after which many proxies drop a silent request


class AsyncClient(ListMethods, HistoryMethods, ScheduleMethods, OwnerMethods, MemoryMethods):
    """The gateway at `url` (default `LONGTURN_URL`), with `token` (default `LONGTURN_TOKEN`).

    Through an outage a request is repeated for `retry_seconds`; then it raises `ClientError`.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        retry_seconds: float = RETRY_SECONDS,
    ) -> None:
        self._transport = Transport(url, token, retry_seconds)
        self.url = self._transport.url

    async def close(self) -> None:
        await self._transport.http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def submit(
        self,
        agent: str,
        input: Content,
        *,
        id: str | None = None,
        files: Files = (),
        effort: Effort | None = None,
        metadata: Mapping[str, Any] | None = None,
        notify: Sequence[str] | None = None,
        check_in_seconds: float | None = None,
        max_turns: int | None = None,
        budget_usd: float | None = None,
        start_at: datetime | str | None = None,
        owner: str | None = None,
        instructions: str | None = None,
        tools: Sequence[str] | None = None,
        model: str | None = None,
        secrets: Mapping[str, str] | None = None,
        rubric: str | None = None,
        dry_run: bool = False,
    ) -> Job:
        """Start a job. `files` are paths, or names with their bytes. `tools` are names."""
        return await self._transport.post(
            Job,
            "/v1/jobs",
            agent=agent,
            input=await asyncio.to_thread(attach, input, files) if files else input,
            id=ids.job_id() if id is None else id,
            effort=effort,
            metadata=None if metadata is None else dict(metadata),
            notify=notify,
            check_in_seconds=check_in_seconds,
            max_turns=max_turns,
            budget_usd=budget_usd,
            start_at=as_text(start_at),
            owner=owner,
            instructions=instructions,
            tools=tools,
            model=model,
            rubric=rubric,
            dry_run=dry_run or None,
            secrets=None if secrets is None else dict(secrets),
        )

    async def job(self, job_id: str) -> Job:
        """A job's current state."""
        return await self._transport.get(Job, job_path(job_id))

    async def wait(self, job_id: str, timeout: float | None = None) -> Job:
        """The job, once it has ended or needs a person. Raises TimeoutError after `timeout`."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            seconds = min(max(deadline - time.monotonic(), 0), POLL_SECONDS)
            job = await self._transport.get(Job, job_path(job_id), wait=seconds)
            if job.status not in ("queued", "running"):
                return job
            if time.monotonic() >= deadline:
                doing = job.progress.activity
                raise TimeoutError(f"Job {job_id} is still {job.status} after {timeout} s: {doing}")

    async def agents(self) -> list[AgentInfo]:
        """The agents that executors have registered."""
        return (await self._transport.get(AgentList, "/v1/agents")).agents

    async def delete_agent(self, name: str) -> None:
        """Remove an agent that no executor serves. Its jobs go on, but no new one can start."""
        path = api_path("agents", name)
        await self._transport.send("DELETE", path, if_repeated="agent_not_found")

    async def event(self, job_id: str, seq: int) -> Event:
        """One event, whole."""
        return await self._transport.get(Event, job_path(job_id, "events", str(seq)))

    async def events(
        self, job_id: str, *, after: int = 0, follow: bool = False
    ) -> AsyncGenerator[Event, None]:
        """Each event once and in order, until the job ends; with `follow`, past its end."""
        async with contextlib.aclosing(self.watch(job_id, after=after, follow=follow)) as updates:
            async for update in updates:
                if isinstance(update, Event):
                    yield update

    def watch(
        self, job_id: str, *, after: int = 0, follow: bool = False
    ) -> AsyncGenerator[stream.Update, None]:
        """As `events`, and between them deltas, tool progress and heartbeats."""
        return stream.updates(self._transport, job_id, after, follow)

    async def deliveries(
        self, job_id: str, *, cursor: str | None = None, limit: int | None = None
    ) -> DeliveryPage:
        """A page of the job's notifications, and how far each has got."""
        path = job_path(job_id, "deliveries")
        return await self._transport.get(DeliveryPage, path, cursor=cursor, limit=limit)

    async def download(self, job_id: str, name: str) -> bytes:
        """One of the job's files."""
        return await self._transport.send("GET", job_path(job_id, "files", name))

    async def send(
        self,
        job_id: str,
        text: Content | None = None,
        *,
        interrupt: bool = False,
        id: str | None = None,
        files: Files = (),
        secrets: Mapping[str, str] | None = None,
        redefine: bool = False,
    ) -> Job:
        """Send the agent a message. It joins the next turn, and reopens a job that has ended.

        `secrets` replace those of the same names. Sent alone, they are not a message to the agent.
        With `redefine`, the job moves to its agent's latest definition.
        """
        said = await asyncio.to_thread(attach, text or [], files) if files else text
        return await self._transport.post(
            Job,
            job_path(job_id, "messages"),
            **{"text" if isinstance(said, str) else "input": said},
            interrupt=interrupt,
            redefine=redefine or None,
            id=ids.token(20) if id is None else id,
            secrets=None if secrets is None else dict(secrets),
        )

    async def approve(
        self,
        job_id: str,
        call_id: str,
        *,
        input: Mapping[str, Any] | None = None,
        seq: int | None = None,
        on_behalf_of: str | None = None,
    ) -> Job:
        """Let a call run; with `input`, on these arguments instead of the model's.

        Pass the wait's `seq`, so that a later request for the same call is not approved unseen.
        """
        edit = None if input is None else dict(input)
        return await self._decide(job_id, call_id, "approve", seq, on_behalf_of, input=edit)

    async def deny(
        self,
        job_id: str,
        call_id: str,
        reason: str | None = None,
        *,
        seq: int | None = None,
        on_behalf_of: str | None = None,
    ) -> Job:
        """Refuse a call. The model is told the `reason`."""
        return await self._decide(job_id, call_id, "deny", seq, on_behalf_of, reason=reason)

    async def answer(
        self,
        job_id: str,
        call_id: str,
        text: str,
        *,
        seq: int | None = None,
        on_behalf_of: str | None = None,
    ) -> Job:
        """Answer the agent's question."""
        return await self._decide(job_id, call_id, "answer", seq, on_behalf_of, text=text)

    async def _decide(
        self, job_id: str, call_id: str, verb: str, seq: int | None, who: str | None, **body: Any
    ) -> Job:
        """The key keeps a retry of this request from answering a later request for approval."""
        reply = await self._transport.send(
            "POST",
            job_path(job_id, "calls", call_id, verb),
            body={**body, "seq": seq, "on_behalf_of": who},
            headers={"Idempotency-Key": ids.token(20)},
        )
        return decode(Job, reply)

    async def resolve(
        self,
        job_id: str,
        call_id: str,
        *,
        happened: bool,
        result: Any = None,
        note: str | None = None,
        on_behalf_of: str | None = None,
        since: str | None = None,
    ) -> Job | None:
        """Settle an uncertain write. `result` is text or JSON. None if retention deleted the job.

        Pass the write's `since` if its job's id may have been used again.
        """
        verdict = {"happened": happened, "result": result, "note": note}
        reply = await self._transport.send(
            "POST",
            job_path(job_id, "calls", call_id, "resolve"),
            body={**verdict, "on_behalf_of": on_behalf_of, "since": since},
        )
        return None if reply == b"null" else decode(Job, reply)

    async def identities(
        self,
        tool: str | None = None,
        values: Mapping[str, Any] | None = None,
        *,
        cursor: str | None = None,
        limit: int | None = None,
        owner: str | None = None,
    ) -> IdentityPage:
        """A page of the identities that `once` writes have taken.

        `values` finds one of `tool`. If that has `once_per_owner`, name the `owner` too.
        """
        given = None if values is None else json.dumps(dict(values))
        return await self._transport.get(
            IdentityPage,
            "/v1/identities",
            tool=tool,
            values=given,
            cursor=cursor,
            limit=limit,
            owner=owner,
        )

    async def release(self, identity_id: str, *, note: str | None = None) -> Identity:
        """Free an identity, so that its write may start once more."""
        path = api_path("identities", identity_id, "release")
        return await self._transport.post(Identity, path, note=note)

    async def signal(
        self, key: str, result: Any = "", *, error: str | None = None, owner: str | None = None
    ) -> SignalReceipt:
        """Give text or JSON to `owner`'s calls that wait on `key`, or say that they failed."""
        path = api_path("signals", key)
        return await self._transport.post(
            SignalReceipt, path, **_outcome(result, error), owner=owner
        )

    async def signal_call(
        self, job_id: str, call_id: str, result: Any = "", *, error: str | None = None
    ) -> Job:
        """The same for one call, whatever its key."""
        path, body = job_path(job_id, "calls", call_id, "signal"), _outcome(result, error)
        reply = await self._transport.send("POST", path, body=body, if_repeated="not_waiting")
        return decode(Job, reply) if reply else await self.job(job_id)

    async def wake(self, job_id: str) -> Job:
        """End a job's sleep now, or start it before its `start_at`."""
        path = job_path(job_id, "wake")
        reply = await self._transport.send("POST", path, body={}, if_repeated="not_waiting")
        return decode(Job, reply) if reply else await self.job(job_id)

    async def cancel(self, job_id: str) -> Job:
        """Stop a job, its tools and its subagents."""
        return await self._transport.post(Job, job_path(job_id, "cancel"))

    async def retry(
        self,
        job_id: str,
        *,
        max_turns: int | None = None,
        budget_usd: float | None = None,
        model: str | None = None,
        redefine: bool = False,
    ) -> Job:
        """Continue a failed job from its last event."""
        body = {
            "max_turns": max_turns,
            "budget_usd": budget_usd,
            "model": model,
            "redefine": redefine or None,
        }
        reply = await self._transport.send(
            "POST", job_path(job_id, "retry"), body=body, if_repeated="job_not_failed"
        )
        return decode(Job, reply) if reply else await self.job(job_id)

    async def delete(self, job_id: str) -> None:
        """Remove an ended job and its subagents."""
        await self._transport.send("DELETE", job_path(job_id), if_repeated="job_not_found")


def _outcome(result: Any, error: str | None) -> dict[str, Any]:
    """A field that is None is not sent, so that result goes as the text of its JSON."""
    return {"result": "null" if result is None else result} if error is None else {"error": error}
