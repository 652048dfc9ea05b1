"""The model: it refuses what the API would, improvises a reply, and streams it as real bytes."""

import asyncio
from collections import Counter

from longturn.core.model.events import Failure
from longturn_agent_runner.model import errors
from longturn_agent_runner.model.stream import BrokenStream
from longturn_simulator import Call, Reply, Request, Thinking, WebSearch
from longturn_simulator.compose import ReplyBuilder
from longturn_simulator.errors import Invalid
from longturn_simulator.prompt import PromptChecker
from longturn_simulator.script import verdict
from longturn_simulator.wire import encode
from tests.simulation import memory
from tests.simulation.experiments import MARK
from tests.simulation.ledger import Exchange, task_in
from tests.simulation.loop import PROCESS
from tests.simulation.policies import FREE_AMOUNT, ONCE_SECONDS
from tests.simulation.world import FIRST_ASKING_TWICE, FIRST_DEPLOY

COMPACT_AT_TOKENS = 50_000

ERRORS = (
    (529, "overloaded_error", "Overloaded"),
    (500, "api_error", "Internal error"),
    (429, "rate_limit_error", "Slow down"),
    (402, "billing_error", "Pay up"),
    (404, "not_found_error", "No such model"),
    (400, "invalid_request_error", "prompt is too long"),
)
SHORT_STOPS = ("max_tokens", "refusal", "server_timeout", "model_context_window_exceeded")
GRADES = (*[verdict(satisfied=True)] * 2, *[verdict(satisfied=False)] * 3, "Hard to say.")
CALLS = (
    *("check", "quote", "put", "charge", "charge", "mail", "mail", "wire"),
    *("ask_user", "send_to_user", "recall", "delegate", "delegate"),
    *("refund", "ship", "book"),
)
WAITS = (
    *("build", "build", "deploy", "deploy", "release", "launch", "watch"),
    *("sleep", "sleep", "ask_user", "delegate", "wire"),
)
OWNED = ("mail", "wire", "delegate", "delegate", "ask_user", "sleep", "build", "put")
CONTESTS = (
    *[["refund"]] * 3,
    *(["ship"], ["book"], ["refund", "ship", "book"]),
    *(["refund", "delegate"], ["ship", "delegate", "delegate"]),
)


class Model:
    def __init__(self, world):
        self._world = world
        self._dice = world.dice
        self._checker = PromptChecker()
        self._replies = Counter()
        # A history keeps to a few tools, so that their calls meet each other.
        self._repertoire = self._dice.sample(CALLS, self._dice.randint(2, 6))
        self._length = self._dice.randint(1, 4)
        self._widths = (1, 1, 2, 3)
        self.jobs = self._dice.choice((1, 1, 1, 2))
        if world.is_contest:
            self._repertoire, self._widths = self._dice.choice(CONTESTS), (1, 1, 1, 2)
            self.jobs, self._length = self._dice.choice((2, 3)), self._dice.choice((1, 1, 2))
            world.faults.update(("tool_hangs", "tool_raises", "person_errs"))
        elif world.is_waiting:
            self._repertoire = self._dice.sample(WAITS, self._dice.randint(2, 4))
        elif world.is_owned:
            self._repertoire = ["login", *self._dice.sample(OWNED, 2)]
            self.jobs, self._length = 3, self._dice.choice((1, 2))
        elif world.is_remembering:
            self._repertoire = ["memory", "memory", "load_skill", *self._repertoire[:2]]
            self.jobs, self._widths = 3, (1, 2)
        elif world.is_experimenting:
            self._repertoire.append("memory")
        elif world.rare == FIRST_DEPLOY:
            # Calls then reach executors that have another approval policy than their job.
            self._repertoire, self._length, self._widths, self.jobs = ["charge"], 4, (3,), 2
            world.faults.add("deploy")
        elif world.rare == FIRST_ASKING_TWICE:
            # One write can then become uncertain while another waits for its approval.
            self._repertoire, self._length, self._widths = ["mail"], 3, (4,)
            world.faults.add("tool_raises")

    async def close(self):
        pass

    async def stream(self, request, reply, on_headers):
        world, process = self._world, PROCESS.get()
        if request.held_until:
            await request.held_until.wait()
        body = request.body.decode()
        is_dry = MARK in body or '"effort":"low"' in body
        task = MARK if is_dry else task_in(body)
        try:
            prompt = self._checker.read(request.body, frozenset(request.betas))
        except Invalid as refusal:
            world.fail("P4", f"the API refuses {process.name}'s request for {task}: {refusal}")
            return errors.of_error(400, {"message": str(refusal)}, {}, billed=False)
        if not prompt.body["max_tokens"]:
            return await self._refresh(task, prompt, reply)
        exchange = (
            Exchange(process, []) if is_dry else world.oracle.on_request(process, task, prompt.body)
        )
        world.oracle.owners.check_free_of_secrets(request.body.decode(), "a request")
        world.tempt(process)
        await asyncio.sleep(self._dice.random() * 0.02)
        if world.strikes("model_errs", 0.12, task):
            status, kind, message = self._dice.choice(ERRORS)
            on_headers(status, headers := {"retry-after-ms": "200"})
            return errors.of_error(status, {"type": kind, "message": message}, headers, False)
        on_headers(200, {})
        draft, data = self._compose(task, prompt)
        cut = self._dice.randrange(len(data))
        reply.feed(data[:cut])
        slow = world.strikes("model_is_slow", 0.15, task)
        await asyncio.sleep(self._dice.random() * (2 * world.lease if slow else 0.04))
        if world.strikes("model_stream_breaks", 0.1, task):
            return self._break(reply, data, cut)
        exchange.reply = [*(prompt.resumed.content if prompt.resumed else ()), *draft.content]
        reply.feed(data[cut:])
        return None

    async def _refresh(self, task, prompt, reply):
        if task != MARK:
            self._world.oracle.on_refresh(task, prompt.body)
        self._world.tempt(PROCESS.get())
        await asyncio.sleep(self._dice.random() * 0.2)
        if self._world.strikes("model_errs", 0.12, task):
            status, kind, message = self._dice.choice(ERRORS)
            return errors.of_error(status, {"type": kind, "message": message}, {}, False)
        usage = {"cache_read_input_tokens": prompt.tokens}
        reply.feed(encode({"type": "message", "content": [], "usage": usage}))
        return reply.end()

    def _break(self, reply, data, cut):
        if self._dice.random() < 0.5 and (end := data.find(b"\n\n", cut, -1)) > 0:
            error = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}
            try:
                reply.feed(data[cut : end + 2] + _frame(error))
            except BrokenStream as broken:
                return errors.of_error(None, broken.error, {}, billed=bool(reply.blocks))
        return errors.Fault("retry", Failure("stream_cut", "The connection broke."))

    def _compose(self, task, prompt):
        request = Request(prompt.body, {})
        draft = prompt.resumed.rest if prompt.resumed else self._draft(task, prompt, request)
        if prompt.resumed:
            self._world.reach("a reply is resumed")
        if self._world.strikes("model_stops_short", 0.15, task):
            draft = draft.cut(draft.output_tokens // 2, prompt, self._checker.resumptions)
        # Now and then a turn is large, which calls for a summary and may break a budget.
        tokens = COMPACT_AT_TOKENS if self._dice.random() < 0.12 else prompt.tokens
        return draft, b"".join(map(_frame, _events(draft, request.model, tokens)))

    def _draft(self, task, prompt, request):
        short = self._world.strikes("model_stops_short", 0.1, task)
        stop_reason = self._dice.choice(SHORT_STOPS) if short else None
        summary = [f"Summary {self._world.token()}."]
        if request.grading:
            blocks = [self._dice.choice(GRADES)]
        elif request.compacting:
            blocks = [f"{summary[0]} {MARK}"] if task == MARK else summary
        else:
            blocks = self._improvise(task, request)
        draft = ReplyBuilder(
            Reply(*blocks, stop_reason=stop_reason),
            request,
            prompt,
            None,
            new_id=lambda prefix: f"{prefix}_{self._world.token()}",
        )
        if draft.stop_reason == "pause_turn":
            self._checker.allow_continuing(draft.prefix)
        return draft

    def _improvise(self, task, request):
        dice, mark = self._dice, self._world.token(6)
        self._replies[task] += 1
        blocks = [Thinking(mark)] if dice.random() < 0.5 else []
        if "web_search" in request.tools and dice.random() < 0.06:
            blocks.append(WebSearch(mark, answered=False))
        if task == MARK:  # dry runs share no count, so each ends by the length of its conversation
            self._replies[task] = request.turn + 1
        length = self._length if "check" in request.tools else 1
        # It also calls `put` when its job is not offered that.
        known = {*request.tools, *(["put"] if "check" in request.tools else [])}
        names = [name for name in self._repertoire if name in known]
        if self._replies[task] > length or not names:
            done = f"Done:{mark}"
            if "wire" in request.tools and "check" not in request.tools:
                # These are the tools of the agent with an output type.
                done = f'{{"total": {2 * int(mark, 16) + (dice.random() < 0.2)}}}'
            return [*blocks, dice.choice((done,) * 6 + (" ", "I will do it now."))]
        chosen = dice.choices(names, k=dice.choice(self._widths))
        if self._replies[task] == 1 and {"charge", "quote"} & set(names):
            chosen = ["check", *chosen[1:]]
        for name in chosen:
            remembers = name == "memory"
            blocks += (
                memory.calls(self._world.token(8))
                if remembers
                else [self._call(name, request, task)]
            )
        return blocks

    def _call(self, name, request, task):
        dice, tag = self._dice, self._world.token(8)
        given = {"tag": tag, "item": int(dice.random() < 0.15)}
        match name:
            case "charge":
                given["amount"] = dice.choice((FREE_AMOUNT, FREE_AMOUNT + 1))
            case _ if name in ONCE_SECONDS:
                given["tag"] = dice.choice(("usual", "usual", "usual", "other"))
            case "sleep":
                given = {"seconds": dice.choice((0, 0.2, 0.6, 2)), "reason": tag}
            case "ask_user":
                given = {"question": f"{tag}?"}
            case "send_to_user":
                given = {"text": f" {tag}\0é\n"}
            case "load_skill":
                given = {"name": memory.SKILL}
            case "recall":
                given = {"query": dice.choice(("c1", "receipt"))}
            case "delegate":
                below = "helper" if "check" in request.tools else "junior"
                given = {"agent": below, "task": f"task-{tag}" + MARK * (task == MARK)}
        if dice.random() < 0.03:
            given = {"tag": tag}
        return Call(name, given, id="toolu_reused" if dice.random() < 0.05 else f"toolu_{tag}")


def _events(draft, model, tokens):
    usage = {"cache_creation_input_tokens": tokens}
    yield {"type": "message_start", "message": {"model": model, "usage": usage}}
    for index, part in enumerate(draft.parts):
        yield {"type": "content_block_start", "index": index, "content_block": part.opening}
        for delta in part.deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index, "incomplete": part.incomplete}
    stop = {"stop_reason": draft.stop_reason, "stop_details": draft.stop_details}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": draft.output_tokens}}
    yield {"type": "message_stop"}


def _frame(event):
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), encode(event))
