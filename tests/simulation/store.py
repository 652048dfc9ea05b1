"""Postgres in memory. Each method is one atomic statement. `test_store.py` holds it to the real."""

import math
from dataclasses import dataclass
from types import SimpleNamespace

import msgspec

from longturn.core.model.log import Entry
from longturn.core.model.state import Job
from longturn.service.tasks import happens
from longturn.store import definitions as real_definitions
from longturn.store import jobs as real_jobs
from longturn.store import log as real_log
from longturn.store import work_rows
from longturn.store.health import Health
from longturn.store.round_robin import Rotation
from longturn.store.states import StoredJob
from longturn.store.work_queue import FENCED, QueueStatus
from tests.simulation.deployment_tables import (
    Definitions,
    ModelPauses,
    Pruned,
    Readings,
    Stalls,
    Workers,
)
from tests.simulation.memory import Memories
from tests.simulation.owner_tables import Owners, Secrets
from tests.simulation.schedules import Schedules
from tests.simulation.signal_table import Signals
from tests.simulation.write_tables import Identities, UncertainWrites

decode_state = msgspec.json.Decoder(Job).decode


@dataclass(slots=True)
class WorkRow:
    job: str
    key: str
    token: int
    kind: str
    lane: str
    holder: str | None
    share: str
    since: float
    due: float

    def item(self):
        return work_rows.to_item(self.job, self.key, self.token, self.kind, self.lane, self.holder)


class Tables:
    def __init__(self, clock):
        self.jobs = Jobs()
        self.log = Log()
        self.schedules = Schedules(clock)
        self.owners = Owners(self.jobs.heads)
        self.secrets = Secrets()
        self.memories = Memories()
        self.stale_workspaces = SimpleNamespace(prune=lambda: None)
        self.work_queue = WorkQueue(clock, self.schedules, self.owners)
        self.definitions = Definitions()
        self.workers = Workers(clock, self.definitions)
        self.model_pauses = ModelPauses(clock, self.work_queue)
        self.stalls = Stalls(clock, self.work_queue)
        self.database_id = SimpleNamespace(get=lambda: "simulated", secret=lambda: b"simulated")
        self.signals = Signals(clock, self.work_queue)
        self.uploads = Pruned()
        self.uncertain_writes = UncertainWrites(clock)
        self.identities = Identities(clock)
        self.clock = SimpleNamespace(read=clock)
        self.fence = Fence()
        self.readings = Readings(clock)
        self._clock = clock

    def commit(self, commit):
        job, now = commit.job, self._clock()
        head, base = self.jobs.heads.get(job.id), job.seq - len(commit.lines)
        if (head.nonce, head.seq) != (job.nonce, base) if head else base:
            return False
        if commit.takes_place and job.place in self.owners.places(job.owner):
            return False
        if commit.fired and not self.schedules.save(commit.fired):
            return False
        if commit.changes:
            if commit.changes.memory and not self.memories.correct(commit.changes.memory):
                return False
            if not self.identities.change(commit.changes):
                return False
            self.uncertain_writes.change(job, commit.changes)
        self.jobs.heads[job.id] = decode_state(commit.state) if commit.state else job
        if commit.charge:
            self.owners.spent[job.owner] += commit.charge.cost_usd
        if commit.secrets:
            self.secrets.rows[job.id] = self.secrets.of(job.id) | commit.secrets
        entries = [Entry(n, job.updated_at, line) for n, line in enumerate(commit.lines, base + 1)]
        self.log.decisions.setdefault(job.id, []).append(entries)
        for work, due_in in commit.added:
            since = now + max(work.not_before - job.updated_at, 0)
            token, lane = work_rows.token_and_lane(work)
            fields = (work.key, token, work.kind, lane, work.holder)
            # No notifier runs here, so its rows would only slow every scan.
            if work.kind != "notice":
                row = WorkRow(job.id, *fields, work_rows.share(job), since, now + due_in)
                self.work_queue.rows[job.id, work.key] = row
        for work in commit.removed:
            self.work_queue.rows.pop((job.id, work.key), None)
        return True


class Jobs:
    def __init__(self):
        self.heads = {}

    def load(self, job_id):
        return self.heads.get(job_id)

    def load_stored(self, job_id, known=None):
        return StoredJob(job) if (job := self.load(job_id)) else None

    def backfill(self):
        """No release 0.1 has run here."""

    def tree(self, root):
        tree = [job for job in self.heads.values() if job.root == root]
        over = ("completed", "cancelled")
        relevant = {job.id: job for job in tree if job.id == root or job.status not in over}
        return real_jobs.StoredTree(sum(job.cost_usd for job in tree), relevant)

    def waiting_under(self, roots):
        below = [job for job in self.heads.values() if job.parent and job.root in roots]
        return [job for job in below if job.status == "waiting"]


class Fence:
    def is_finished(self):
        return True


class Log:
    def __init__(self):
        self.decisions = {}  # by job, the entries of each decision

    def read(self, job_id, after, rows=real_log.PAGE_ROWS, share=None):
        page = [entries for entries in self.decisions.get(job_id, ()) if entries[-1].seq > after]
        return [entry for entries in page[:rows] for entry in entries if entry.seq > after]


class WorkQueue:
    def __init__(self, clock, schedules, owners):
        self.rows = {}
        self._owners = owners
        self._shares = Rotation(2)
        self._schedules = schedules
        self._clock = clock

    def take_due(self, kinds, limit, retry_in, *, leases=False):
        due = [w for w in self._due() if (leases if w.holder else w.kind != "turn")]
        taken = [w for kind in kinds for w in [w for w in due if w.kind == kind][:limit]]
        for row in taken:
            row.due, row.holder = self._clock() + retry_in, row.holder and FENCED
        return [row.item() for row in taken]

    def status(self, kinds):
        without_lease = {row.kind for row in self._due() if not row.holder} - {"turn"}
        return QueueStatus(
            due=not without_lease.isdisjoint(kinds),
            due_schedules=bool(self._schedules.due()),
            expired_leases=any(row.holder for row in self._due()),
            waiting_turns=any(row.kind == "turn" and not row.holder for row in self.rows.values()),
        )

    def take_turns(self, limit, skipped_models, retry_in):
        places, placed = {}, []
        for row in sorted(self._due(), key=lambda row: row.token == 0):
            if row.kind == "turn" and not row.holder and row.lane not in skipped_models:
                group = (row.lane, row.share)
                places[group] = place = places.get(group, 0) + 1
                if place <= self._quota(row.share):
                    placed.append(((place, group <= self._shares.last, group), row))
        taken = [row for _, row in sorted(placed, key=lambda each: each[0])[:limit]]
        self._shares.served((row.lane, row.share) for row in taken)
        for row in taken:
            row.due = self._clock() + retry_in
        return [row.item() for row in taken]

    def renew_turns(self, leases, seconds, timeout=None):
        return self._renew(leases, seconds, lambda row: row.kind == "turn" and row.holder)

    def renew_calls(self, leases, pool, seconds):
        return self._renew(leases, seconds, lambda row: row.kind != "turn" and row.lane == pool)

    def finish(self, items):
        for row in self._rows_of(items):
            self.rows.pop((row.job, row.key), None)

    def postpone(self, items, least, most):
        now = self._clock()
        for row in self._rows_of(items):
            if not row.holder:
                row.due = now + max(least, min(most, now - row.since))

    def wake(self, keys):
        for row in self.rows.values():
            if row.kind == "parked" and row.lane in keys:
                row.due = self._clock()

    def resend_calls(self, within):
        soon = self._clock() + within
        for row in self.rows.values():
            if row.kind == "call" and not row.holder and row.due > soon:
                row.due = max(row.since, soon)

    def queued_calls(self, jobs):
        calls = [row for row in self.rows.values() if row.kind == "call" and not row.holder]
        return {(row.job, row.lane) for row in calls if row.job in jobs}

    def overdue(self, jobs):
        rows = (row for row in self.rows.values() if row.job in jobs)
        return [row.item() for row in rows if row.due <= self._clock() or row.holder == FENCED]

    def put_back(self, turns):
        for row in self._rows_of(turns):
            if not row.holder:
                row.due = row.since

    def _quota(self, share):
        owner = self._owners.standing(share[1:])
        limited = share.startswith(work_rows.NEEDS_PLACE) and owner.max_running
        return owner.max_running - len(owner.places) if limited else math.inf

    def _renew(self, leases, seconds, is_of_kind):
        held = [
            (lease, row)
            for lease in leases
            if (row := self._find(lease.job, lease.key, lease.fencing_token))
            and is_of_kind(row)
            and row.holder in (None, lease.holder)
        ]
        for lease, row in held:
            row.holder, row.due = lease.holder, self._clock() + seconds
        return {lease for lease, _ in held}

    def _rows_of(self, items):
        found = (self._find(i.job, i.key, work_rows.token_and_lane(i)[0]) for i in items)
        return [row for row in found if row]

    def _find(self, job, key, token):
        row = self.rows.get((job, key))
        return row if row and row.token == token else None

    def _due(self):
        now = self._clock()
        return sorted([w for w in self.rows.values() if w.due <= now], key=lambda w: w.due)


class Remote:
    """A table as a process sees it: each statement travels through `ask`."""

    def __init__(self, table, ask):
        self._table = table
        self._ask = ask

    def __getattr__(self, name):
        statement, ask = getattr(self._table, name), self._ask

        async def send(*args, **options):
            return await ask(statement, args, options)

        setattr(self, name, send)
        return send


class RemoteLog(Remote):
    entries = real_log.Log.entries
    entry = real_log.Log.entry


class RemoteWorkQueue(Remote):
    """Like the real one, it sends no statement about no rows."""

    def __getattr__(self, name):
        send = super().__getattr__(name)

        async def unless_empty(rows, *args):
            return await send(rows, *args) if rows else set()

        if name in ("finish", "wake", "postpone", "renew_turns", "renew_calls"):
            setattr(self, name, unless_empty)
        return getattr(self, name)


class RemoteUncertainWrites(Remote):
    async def note_running(self, attempts):
        if attempts:
            await self._ask(self._table.note_running, (attempts,), {})


class RemoteDatabaseId(Remote):
    _secret = None

    async def secret(self):
        self._secret = self._secret or await self._ask(self._table.secret, (), {})
        return self._secret


class RemoteDefinitions(Remote):
    def __init__(self, table, ask):
        super().__init__(table, ask)
        self._known = {}

    tree = real_definitions.Definitions.tree

    async def get(self, digest):
        if digest not in self._known:
            self._known[digest] = await self._ask(self._table.get, (digest,), {})
        return self._known[digest]


class Database:
    def __init__(self):
        self.health = Health()

    async def usable_until(self, stop):
        await happens(stop, within=None)


class Store:
    def __init__(self, tables, ask):
        self.database = Database()
        self.jobs = Remote(tables.jobs, ask)
        self.log = RemoteLog(tables.log, ask)
        self.work_queue = RemoteWorkQueue(tables.work_queue, ask)
        self.definitions = RemoteDefinitions(tables.definitions, ask)
        self.workers = Remote(tables.workers, ask)
        self.model_pauses = Remote(tables.model_pauses, ask)
        self.uncertain_writes = RemoteUncertainWrites(tables.uncertain_writes, ask)
        self.identities = Remote(tables.identities, ask)
        self.clock = Remote(tables.clock, ask)
        self.fence = Remote(tables.fence, ask)
        self.stalls = Remote(tables.stalls, ask)
        self.database_id = RemoteDatabaseId(tables.database_id, ask)
        self.signals = Remote(tables.signals, ask)
        self.uploads = Remote(tables.uploads, ask)
        self.readings = Remote(tables.readings, ask)
        self.schedules = Remote(tables.schedules, ask)
        self.owners = Remote(tables.owners, ask)
        self.memories = Remote(tables.memories, ask)
        self.secrets = Remote(tables.secrets, ask)
        self.stale_workspaces = Remote(tables.stale_workspaces, ask)
        self.commit = Remote(tables, ask).commit
