"""What agents remember. A job's edit is part of its commit, and a person's runs by itself."""

from typing import Any

import msgspec
import sqlalchemy as sa

from longturn.core import limits
from longturn.core.model.memory import Change, Edit, File, Memory, Scope
from longturn.core.model.values import encode
from longturn.store.database import Database
from longturn.store.query import Expression, Query, Statement, param
from longturn.store.schema import memory_changes as changes
from longturn.store.schema import memory_files as files

_IN_SCOPE = "owner = $memory_owner AND agent = $memory_agent"
# `allowed` has a row if the edit may be stored. `taken` has one if no other edit was first.
EDIT = f"""taken AS (
    INSERT INTO longturn.memory_changes (owner, agent, version, change)
    SELECT $memory_owner::text, $memory_agent::text, $version::int8, $change::bytea FROM allowed
    WHERE $version - 1 = (
        SELECT coalesce(max(version), 0) FROM longturn.memory_changes WHERE {_IN_SCOPE}
    )
    ON CONFLICT DO NOTHING RETURNING version
), forgotten AS (
    DELETE FROM longturn.memory_changes c USING taken
    WHERE {_IN_SCOPE} AND c.version = $version - {limits.MEMORY_CHANGES_KEPT}
), written AS (
    INSERT INTO longturn.memory_files (owner, agent, path, change, text)
    SELECT $memory_owner, $memory_agent, $path::text, $change, $text::bytea
    FROM taken WHERE $text IS NOT NULL
    ON CONFLICT (owner, agent, path) DO UPDATE SET change = excluded.change, text = excluded.text
), moved AS (
    UPDATE longturn.memory_files SET path = new_path, change = $change
    FROM taken, unnest($old_paths::text[], $new_paths::text[]) AS m(old_path, new_path)
    WHERE {_IN_SCOPE} AND path = old_path
), deleted AS (
    DELETE FROM longturn.memory_files USING taken WHERE {_IN_SCOPE} AND path = ANY($deleted::text[])
)"""
_CORRECT = Statement.of(
    f"""WITH allowed AS (SELECT WHERE NOT EXISTS (
        SELECT FROM longturn.owners WHERE name = $memory_owner::text AND erasing
    )), {EDIT} SELECT version FROM taken"""
)


def _in_scope(table: sa.Table) -> Expression:
    return (table.c.owner == param("of_owner")) & (table.c.agent == param("of_agent"))


_latest = sa.select(sa.func.max(changes.c.version).label("version")).where(_in_scope(changes))
_head = _latest.subquery("head")
_READ = Query(
    sa.select(
        _head.c.version,
        files.c.path,
        files.c.change,
        sa.func.length(files.c.text).label("size"),
        sa.case((files.c.path == param("wanted"), files.c.text)).label("text"),
    )
    .select_from(_head.outerjoin(files, _in_scope(files)))
    .order_by(files.c.path)
)
_CHANGES = Query(
    sa.select(changes.c.change)
    .where(_in_scope(changes))
    .order_by(changes.c.version.desc())
    .limit(param("limit", sa.Integer))
)

_decode = msgspec.json.Decoder(Change).decode


def values_of(edit: Edit) -> dict[str, Any]:
    """The parameters of `EDIT`."""
    return {
        "memory_owner": edit.scope.owner,
        "memory_agent": edit.scope.agent,
        "version": edit.change.version,
        "change": encode(edit.change),
        "path": edit.change.path,
        "text": None if edit.text is None else edit.text.encode(),
        "old_paths": list(edit.moved),
        "new_paths": list(edit.moved.values()),
        "deleted": edit.deleted,
    }


class Memories:
    """The tables of files and of their changes."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def read(self, scope: Scope, path: str = "") -> Memory:
        """Every file, and the text of the one at `path`."""
        rows = await self._database.run(
            _READ, of_owner=scope.owner, of_agent=scope.agent, wanted=path
        )
        found = {r["path"]: _file(r["path"], r["size"], r["change"]) for r in rows if r["path"]}
        text = next((row["text"].decode() for row in rows if row["text"] is not None), None)
        return Memory(scope=scope, version=rows[0]["version"] or 0, files=found, text=text)

    async def changes(self, scope: Scope, limit: int) -> list[Change]:
        """The latest, newest first."""
        rows = await self._database.run(
            _CHANGES, of_owner=scope.owner, of_agent=scope.agent, limit=limit
        )
        return [_decode(row["change"]) for row in rows]

    async def correct(self, edit: Edit) -> bool:
        """False, and nothing stored, if the memory has changed or its owner is being erased."""
        return bool(await self._database.fetch(_CORRECT.sql, *_CORRECT.arguments(values_of(edit))))


def _file(path: str, size: int, change: bytes) -> File:
    return File.after(_decode(change), path, size)
