"""Compiles SQLAlchemy Core statements for asyncpg, and has the pieces that many of them share."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.dialects.postgresql.asyncpg import PGCompiler_asyncpg, PGDialect_asyncpg

Expression = sa.ColumnElement[Any]

NOW = sa.func.now()


class _Compiler(PGCompiler_asyncpg):
    def visit_bindparam(self, bindparam: sa.BindParameter[Any], **options: Any) -> Any:  # type: ignore[override]
        # Constants go into the SQL: as parameters, they would keep plans off partial indexes.
        options["literal_binds"] = not bindparam.required
        return super().visit_bindparam(bindparam, **options)  # type: ignore[no-untyped-call]


class Query:
    """A statement that is compiled once, at its first use. `Database.run` executes it."""

    def __init__(self, statement: sa.ClauseElement) -> None:
        self._statement = statement

    @cached_property
    def _compiled(self) -> _Compiler:
        dialect = PGDialect_asyncpg(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]
        return _Compiler(dialect, self._statement, column_keys=[])

    @property
    def sql(self) -> str:
        return self._compiled.string

    def arguments(self, values: Mapping[str, Any]) -> list[Any]:
        return [values[name] for name in self._compiled.positiontup or ()]


def param(name: str, type_: Any = sa.Text) -> sa.BindParameter[Any]:
    """A value that is passed to `Database.run` under this name."""
    return sa.bindparam(name, type_=type_)


def any_of(name: str) -> Expression:
    """`ANY` of a list of strings. Unlike `IN`, its SQL is the same for lists of every length."""
    return sa.any_(param(name, ARRAY(sa.Text)))


def none_of(column: Expression, name: str) -> Expression:
    return column != sa.all_(param(name, ARRAY(sa.Text)))


def seconds(name: str) -> Expression:
    """A parameter in seconds, as an interval."""
    return param(name, sa.Double) * sa.literal_column("interval '1s'")


def epoch(value: Expression) -> Expression:
    """A time or an interval, in seconds."""
    return sa.func.date_part("epoch", value)


def unnest(alias: str, /, **types: Any) -> sa.TableValuedAlias:
    """A table that is passed as one array for each column. `as_columns` makes those arrays."""
    arrays = (param(f"{alias}_{name}", ARRAY(type_)) for name, type_ in types.items())
    return sa.func.unnest(*arrays).table_valued(*types).render_derived(alias)


def as_columns(table: sa.TableValuedAlias, rows: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """The parameters for an `unnest` table. Fields past the table's last column are ignored."""
    return {f"{table.name}_{c.name}": [row[n] for row in rows] for n, c in enumerate(table.c)}


def unlocked(table: sa.FromClause, *where: Expression) -> sa.Select[Any]:
    """Locks the matching rows and selects their `ctid`. It skips rows that are already locked."""
    return sa.select(table.c.ctid).where(*where).with_for_update(skip_locked=True)


def for_each(given: sa.FromClause, rows: sa.Select[*tuple[Any, ...]]) -> sa.Select[Any]:
    """Runs `rows` once for each row of `given`, so that each run is one index lookup."""
    found = rows.lateral()
    return sa.select(found).select_from(given.join(found, sa.true()))


def among(column: Expression, rows: sa.Select[Any]) -> Expression:
    """Like `IN`, but `rows` is always run first, and only once."""
    return column == sa.any_(sa.func.array(rows.correlate(None).scalar_subquery()))


class Statement(NamedTuple):
    """SQL whose `$name` parameters have been numbered, after the `$1` kind that it had."""

    sql: str
    names: tuple[str, ...]

    @classmethod
    def of(cls, sql: str) -> "Statement":
        names = tuple(dict.fromkeys(re.findall(r"\$([a-z_]+)", sql)))
        first = 1 + max(map(int, re.findall(r"\$(\d+)", sql)), default=0)
        return cls(re.sub(r"\$([a-z_]+)", lambda m: f"${first + names.index(m[1])}", sql), names)

    def arguments(self, values: dict[str, Any]) -> list[Any]:
        return [values[name] for name in self.names]
