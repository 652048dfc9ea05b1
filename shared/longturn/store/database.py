"""Connections to Postgres. Every transaction is one statement, so none is ever left open."""

import asyncio
import contextlib
import importlib
import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import asyncpg
import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from longturn.service.errors import Misconfigured, Unavailable
from longturn.service.tasks import Tasks, happens
from longturn.store import faults
from longturn.store.closing import Closer
from longturn.store.connector import Connector
from longturn.store.health import RECHECK_SECONDS, Health
from longturn.store.query import Query
from longturn.store.schema import format_

log = logging.getLogger(__name__)

T = TypeVar("T")

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[asyncpg.Record]

SCHEMA_VERSION = 6
TIMEOUT_SECONDS = 10.0

# The queue tables swing between empty and large, and a plan cached while they were empty must
# still be a good one. Every query here has an index to use.
_PLANNER = """
SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
SET enable_bitmapscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan
"""
# A process that is killed cannot cancel its statements.
_STOP_WITH_CLIENT = "SET client_connection_check_interval = '1s'"

FORMAT = Query(sa.select(format_))

_OUTAGES = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.TransactionRollbackError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.PostgresSystemError,
)


def _unless_abandoned_connect(record: logging.LogRecord) -> bool:
    """Filters a harmless error that asyncpg leaves when a timeout comes as its socket opens."""
    error = record.exc_info[1] if record.exc_info else None
    unread = record.getMessage().startswith("Future exception was never retrieved")
    return not (unread and str(error) == "unexpected connection_lost() call")


class Database:
    """A connection pool. Unlike asyncpg's, it closes a connection after any error.

    A caller who gives up does not wait for that. The connection keeps its slot until its statement
    has stopped, so that Postgres never has more of our backends than the pool's size.
    """

    def __init__(self, dsn: str, size: int = 10) -> None:
        self.health = Health()
        self._connector = Connector(dsn)
        self._slots = asyncio.Semaphore(size)
        self._idle: list[Connection] = []
        self._busy: set[Connection] = set()
        self._closer = Closer()
        self._shut = False
        self._behind_pooler: bool | None = None
        self._preparing = asyncio.Lock()
        self._prepared = False
        logging.getLogger("asyncio").addFilter(_unless_abandoned_connect)

    async def run(
        self, query: Query, /, timeout: float = TIMEOUT_SECONDS, **values: Any
    ) -> list[asyncpg.Record]:
        return await self.fetch(query.sql, *query.arguments(values), timeout=timeout)

    async def fetch(
        self, statement: str, *arguments: Any, timeout: float = TIMEOUT_SECONDS
    ) -> list[asyncpg.Record]:
        if not self._prepared:
            await self.prepare()
        return await self._fetch(statement, arguments, timeout)

    async def ping(self) -> None:
        """Raise unless Postgres answers and takes writes. A locked table alone is no failure."""
        if not self._prepared and self._preparing.locked():
            raise Unavailable("Postgres", "its schema has not been checked yet")
        if (await self.fetch(faults.IS_READ_ONLY, timeout=2))[0][0]:
            self.health.found(faults.READ_ONLY)
        if self.health.fault and self.health.refuses_writes:
            raise faults.Faulty(self.health.fault)

    async def prepare(self) -> None:
        """Migrate the schema if it is behind this release, and refuse it if it is too new."""
        if self.health.down and self._preparing.locked():
            raise Unavailable("Postgres", "not reached yet")
        async with self._preparing:
            if self._prepared:
                return
            version, oldest_reader = await self._format()
            if oldest_reader > SCHEMA_VERSION:
                raise Misconfigured(
                    f"The database has schema {version}, which is too new for this release"
                    f" (schema {SCHEMA_VERSION}). Upgrade longturn."
                )
            if version < SCHEMA_VERSION:
                await self._migrate()
            self._prepared = True

    async def usable_until(self, stop: asyncio.Event) -> None:
        """Wait for `stop`, but raise as soon as it is known that this database cannot be used."""
        async with Tasks() as checking:
            checking.every(RECHECK_SECONDS, self._check)
            while not stop.is_set():
                with contextlib.suppress(Unavailable):
                    await self.prepare()
                await happens(stop, within=None if self._prepared else 0.5)

    def close(self) -> None:
        """Close the idle connections."""
        while self._idle:
            self._idle.pop().terminate()

    async def aclose(self) -> None:
        """Close for good, and stop the statements that are still running."""
        self._shut = True
        for connection in list(self._busy):
            self._discard(connection)
        self.close()
        await self._closer.finish()

    async def _check(self) -> None:
        if not (self._prepared and self.health.check_is_due):
            return
        try:
            # Under a lock, every slot may be taken until the statements ahead have timed out.
            fault = await self._with_connection(faults.find, 1.5 * TIMEOUT_SECONDS)
        except _OUTAGES as error:
            self.close()
            raise self._outage(error) from error
        if fault == faults.READ_ONLY:
            self.close()  # Only a new connection reaches a new primary, or gets a new default.
        self.health.checked(fault)

    async def _format(self) -> tuple[int, int]:
        try:
            (row,) = await self._fetch(FORMAT.sql, (), TIMEOUT_SECONDS)
        except (asyncpg.UndefinedTableError, asyncpg.InvalidSchemaNameError):
            return 0, 0
        return row["version"], row["oldest_reader"]

    async def _migrate(self) -> None:
        migrate = await asyncio.to_thread(importlib.import_module, "longturn.store.migrate")
        try:
            await migrate.upgrade(lambda: self._connector.connect(statement_cache_size=0))
        except DBAPIError as error:
            cause = f"cannot migrate ({error.orig}); run `longturn migrate` as the database's owner"
            raise self._outage(cause) from error
        except _OUTAGES as error:
            raise self._outage(error) from error
        log.info("schema_migrated", extra={"version": SCHEMA_VERSION})

    async def _fetch(
        self, statement: str, arguments: tuple[Any, ...], timeout: float
    ) -> list[asyncpg.Record]:
        try:
            rows = await self._with_connection(lambda c: c.fetch(statement, *arguments), timeout)
        except _OUTAGES as error:
            self.close()
            raise self._outage(error) from error
        if self._prepared:  # Until then, a read can succeed between two failed migrations.
            self.health.answered()
        return rows

    async def _with_connection(
        self, use: Callable[["Connection"], Awaitable[T]], timeout: float
    ) -> T:
        async with asyncio.timeout(timeout):
            connection = await self._acquire()
            try:
                result = await use(connection)
            except BaseException:
                self._discard(connection)
                raise
        if connection in self._busy:
            self._busy.remove(connection)
            self._idle.append(connection)
            self._slots.release()
        return result

    async def _acquire(self) -> "Connection":
        await self._slots.acquire()
        try:
            connection = self._reuse() or await self._connect()
            if self._shut:
                connection.terminate()
                raise Unavailable("Postgres", "this process is stopping")
        except BaseException:
            self._slots.release()
            raise
        self._busy.add(connection)
        return connection

    def _discard(self, connection: "Connection") -> None:
        if connection in self._busy:
            self._busy.remove(connection)
            self._closer.close(connection, then=self._slots.release)

    def _outage(self, cause: object) -> Unavailable:
        return Unavailable("Postgres", cause) if self._shut else self.health.failed(cause)

    def _reuse(self) -> "Connection | None":
        while self._idle:
            if not (connection := self._idle.pop()).is_closed():
                return connection
        return None

    async def _connect(self) -> "Connection":
        direct = self._behind_pooler is False
        connection = await self._connector.connect(
            statement_cache_size=100 if direct else 0,
            max_cached_statement_lifetime=0,
            server_settings={"application_name": f"longturn {SCHEMA_VERSION}"},
        )
        try:
            if direct:
                await connection.execute(_PLANNER)
                # It needs Postgres 14, and not every system has it.
                with contextlib.suppress(
                    asyncpg.UndefinedObjectError, asyncpg.InvalidParameterValueError
                ):
                    await connection.execute(_STOP_WITH_CLIENT)
            elif self._behind_pooler is None:
                # A pooler announces a made-up process id. Behind one, session settings are lost.
                backend = await connection.fetchval("SELECT pg_backend_pid()")
                self._behind_pooler = backend != connection.get_server_pid()
                await connection.close()
                return await self._connect()
        except BaseException:
            connection.terminate()
            raise
        return connection
