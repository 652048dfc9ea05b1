"""Postgres, the source of truth: each job's state, its log and its work items.

Most modules serve one table. Queries are built from `schema`, except those that a commit includes,
which are SQL text.
"""

from longturn.store.clock import Clock
from longturn.store.commits import Commit, Commits
from longturn.store.database import Database
from longturn.store.database_id import DatabaseId
from longturn.store.definitions import Definitions
from longturn.store.deliveries import Deliveries
from longturn.store.fence import Fence
from longturn.store.identities import Identities
from longturn.store.inbox import Inbox
from longturn.store.jobs import Jobs
from longturn.store.listings import Listings
from longturn.store.log import Log
from longturn.store.memories import Memories
from longturn.store.model_pauses import ModelPauses
from longturn.store.owners import Owners
from longturn.store.rate_limits import RateLimits
from longturn.store.readings import Readings
from longturn.store.schedules import Schedules
from longturn.store.search import Search
from longturn.store.secrets import Secrets
from longturn.store.signals import Signals
from longturn.store.stale_workspaces import StaleWorkspaces
from longturn.store.stalls import Stalls
from longturn.store.states import States
from longturn.store.uncertain_writes import UncertainWrites
from longturn.store.uploads import Uploads
from longturn.store.usage import UsageTotals
from longturn.store.work_queue import WorkQueue
from longturn.store.workers import Workers


class Store:
    """All the tables, on one connection pool."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.definitions = Definitions(database)
        self.log = Log(database)
        self.uncertain_writes = UncertainWrites(database)
        states = States(database, self.log, self.definitions, self.uncertain_writes)
        self.jobs = Jobs(database, states)
        self.search = Search(database, states)
        self.inbox = Inbox(database, states)
        self.listings = Listings(database)
        self.owners = Owners(database)
        self.usage = UsageTotals(database)
        self.secrets = Secrets(database)
        self.stale_workspaces = StaleWorkspaces(database)
        self.identities = Identities(database)
        self.memories = Memories(database)
        self.signals = Signals(database)
        self.fence = Fence(database)
        self.clock = Clock(database)
        self.work_queue = WorkQueue(database)
        self.workers = Workers(database)
        self.model_pauses = ModelPauses(database)
        self.rate_limits = RateLimits(database)
        self.stalls = Stalls(database)
        self.database_id = DatabaseId(database)
        self.uploads = Uploads(database)
        self.readings = Readings(database)
        self.deliveries = Deliveries(database)
        self.schedules = Schedules(database)
        self._commits = Commits(database)

    async def finish_upgrade(self) -> None:
        """Shut release 0.1 out, and then upgrade what it left. Safe to repeat."""
        await self.fence.finish()
        await self.jobs.backfill()

    async def commit(self, commit: Commit) -> bool:
        """Store a whole decision. False, and nothing stored, if the job has changed since."""
        return await self._commits.add(commit)
