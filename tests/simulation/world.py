"""What the parts of one history share: its dice, its trace, and the wires between its processes."""

import asyncio
import functools
import random
from collections import Counter

import nats.errors
from msgspec.json import decode, encode

from longturn.service.errors import Unavailable
from tests.simulation.broker import Broker
from tests.simulation.loop import OUTSIDE, PROCESS
from tests.simulation.oracle import Oracle
from tests.simulation.store import Store, Tables

EPOCH = 1_800_000_000.0
CONTEST_EVERY = 4
FIRST_WAITING = 2  # and every fourth seed from there
OWNED_EVERY, FIRST_OWNED, FIRST_EXPERIMENT = 8, 1, 7
FIRST_REMEMBERING = 5  # three jobs edit one file, and load a skill
WARM_EVERY = 3
# Two situations that chance alone brings about too seldom.
RARE_EVERY, FIRST_DEPLOY, FIRST_ASKING_TWICE = 16, 3, 11

WIRE_FAULTS = ("drop", "repeat", "delay", "statement_fails", "statement_slow")
COMMIT_FAULTS = ("commit_reply_lost", "commit_lands_late")
PROCESS_FAULTS = ("crash", "freeze", "sigterm", "cut_from_nats", "cut_from_postgres")
SERVER_FAULTS = ("nats_restarts", "nats_comes_back_empty", "postgres_down")
MODEL_FAULTS = ("model_errs", "model_stream_breaks", "model_stops_short", "model_is_slow")
TOOL_FAULTS = ("tool_raises", "tool_refuses", "tool_hangs", "tool_is_slow", "hook_raises")
SETUP_FAULTS = ("deploy", "clock_is_wrong", "person_errs")
FAULTS = (
    *WIRE_FAULTS,
    *COMMIT_FAULTS,
    *PROCESS_FAULTS,
    *SERVER_FAULTS,
    *MODEL_FAULTS,
    *TOOL_FAULTS,
    *SETUP_FAULTS,
)


def current():
    return asyncio.get_running_loop().world


class World:
    def __init__(self, loop, seed, verbose):
        self.loop = loop
        self.dice = random.Random(seed)
        self.is_contest = seed % CONTEST_EVERY == 0  # several jobs compete for an identity
        self.is_waiting = seed % CONTEST_EVERY == FIRST_WAITING  # for times and for signals
        self.is_owned = seed % OWNED_EVERY == FIRST_OWNED  # jobs share an owner, and have secrets
        self.is_experimenting = seed % OWNED_EVERY == FIRST_EXPERIMENT  # it has dry runs too
        self.is_remembering = seed % OWNED_EVERY == FIRST_REMEMBERING
        self.keeps_warm = seed % WARM_EVERY == 0  # runners refresh the prompt cache
        self.rare = seed % RARE_EVERY
        self.lease = self.dice.choice((1.0, 1.0, 1.0, 2.0))
        # Each history has only some kinds of fault, so that the common do not mask the rare.
        self.faults = {fault for fault in FAULTS if self.dice.random() < 0.45}
        self.down = set()
        self.counts = Counter()
        self.trace = []
        self.verbose = verbose
        self.failure = None
        self.later = functools.partial(loop.call_later, context=OUTSIDE)
        self.tables = Tables(self.clock)
        self.oracle = Oracle(self)
        self.broker = Broker(self, self.oracle.on_published)
        self.on_event = []
        self.on_work_started = lambda call, key, ctx: None
        self.tempt = lambda process, odds=None: None  # called where a fault would hurt most

    def clock(self):
        return EPOCH + self.loop.now

    def token(self, length=12):
        return f"{self.dice.getrandbits(4 * length):0{length}x}"

    def note(self, who, *what):
        if not self.loop.stopped:
            self.trace.append((self.loop.now, who, *what))

    def fail(self, promise, why):
        self.note("oracle", promise, why)
        if not self.loop.stopped:
            self.failure, self.loop.stopped = (promise, why), True

    def require(self, promise, holds, why):
        if not holds:
            self.fail(promise, why)

    def reach(self, situation):
        """Count it, so that a test can tell that histories come to it."""
        self.counts[situation] += 1

    def strikes(self, fault, odds, *about):
        struck = fault in self.faults and self.dice.random() < odds
        if struck:
            self.counts[fault] += 1
            self.note("fault", fault, *about)
        return struck

    def _latency(self):
        return self.dice.random() * 0.004

    def _long_latency(self):
        return self.dice.random() ** 3 * 2.5 * self.lease

    def _reaches(self, process, server):
        return server not in self.down and server not in process.cut_from

    # To NATS. Every hop has its own latency, which reorders messages.

    def pick(self, members):
        return members[0] if len(members) == 1 else self.dice.choice(members)

    async def admit(self, client):
        client.process = PROCESS.get()
        while not self._reaches(client.process, "nats"):
            await asyncio.sleep(0.25)
        client.process.clients.append(client)

    async def round_trip(self, client, timeout):
        if not self._reaches(client.process, "nats") or self.strikes("drop", 0.005, "round trip"):
            await asyncio.sleep(timeout)
            raise nats.errors.TimeoutError

    def send(self, client, receive, message):
        if client.process.is_0_1 and message.subject.endswith((".claim", ".register.v2")):
            message = message._replace(data=encode(_as_0_1(decode(message.data))))
        self.oracle.on_sent(message)
        if self.verbose:
            self.note(client.process.name, "sends", message.subject, message.data[:200])
        if not message.subject.startswith("longturn.live."):  # nobody watches
            self.carry(client, receive, message)

    def carry(self, client, take, message):
        if not self._reaches(client.process, "nats") or self.strikes("drop", 0.02, message.subject):
            return
        slow = self.strikes("delay", 0.02, message.subject)
        self.later(self._long_latency() if slow else self._latency(), take, message)
        if self.strikes("repeat", 0.04, message.subject):
            self.later(self._long_latency(), take, message, True)

    # To Postgres. A statement that was sent runs, whatever becomes of its sender.

    def connect(self):
        return Store(self.tables, functools.partial(self._ask, PROCESS.get()))

    def _ask(self, process, statement, args, options):
        answer, name = self.loop.create_future(), statement.__name__
        about = (process.name, name)
        run = (self._execute, process, answer, statement, args, options)
        if not self._reaches(process, "postgres") or self.strikes("statement_fails", 0.015, *about):
            self.later(self.dice.choice((0.001, 0.001, 0.5)), _refuse, answer)
        elif name == "commit" and self.strikes("commit_lands_late", 0.04, *about):
            self.later(self._latency(), _refuse, answer)
            self.later(self._long_latency(), *run)
        else:
            slow = self.strikes("statement_slow", 0.01, *about)
            self.later(self._long_latency() if slow else self._latency(), *run)
        return answer

    def _execute(self, process, answer, statement, args, options):
        result, name = statement(*args, **options), statement.__name__
        if name == "commit" and result:
            self.oracle.on_commit(process, args[0].job.id)
            self.tempt(process)
            if self.strikes("commit_reply_lost", 0.06, process.name):
                return _refuse(answer)
        elif name == "note_running":
            self.oracle.on_reported_running(*args)
        elif self.verbose and name.startswith(("take_", "renew")) and result:
            self.note(process.name, name, sorted(map(repr, result)))
        if self.strikes("statement_slow", 0.01, process.name, name, "answer"):
            return self.later(self._long_latency(), _answer, answer, result)
        return _answer(answer, result)


def _as_0_1(value):
    if isinstance(value, dict):
        new = ("predicate", "features", *(("once", "on_uncertain") if "claim" in value else ()))
        return {k: _as_0_1(v) for k, v in value.items() if k not in new}
    return list(map(_as_0_1, value)) if isinstance(value, list) else value


def _answer(answer, result):
    if not answer.done():
        answer.set_result(result)


def _refuse(answer):
    if not answer.done():
        answer.set_exception(Unavailable("Postgres", "a simulated fault"))
