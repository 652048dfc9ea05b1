"""The tables of owners, their usage and their memory, and the search for jobs."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY

from longturn.core.model.events import Usage
from longturn.store.schema.columns import ID, TIME, column, ctid, metadata

# What a job is found by. `core/search.py` makes the terms.
listings = sa.Table(
    "listings",
    metadata,
    column("job", ID, primary_key=True),
    column("title", sa.LargeBinary),
    column("terms", ARRAY(sa.BigInteger)),
    sa.ForeignKeyConstraint(["job"], ["longturn.jobs.id"], ondelete="CASCADE"),
)

# The same, inverted. Unlike a GIN index, it gives the newest jobs of even a common term at once.
terms = sa.Table(
    "terms",
    metadata,
    column("term", sa.BigInteger, primary_key=True),
    column("created_at", TIME, primary_key=True),
    column("job", ID, primary_key=True),
    ctid(),
)

# Only an owner who has limits or tokens has a row. A token is valid while `epoch` is as it was.
owners = sa.Table(
    "owners",
    metadata,
    column("name", ID, primary_key=True),
    column("epoch", sa.Text),
    column("monthly_budget_usd", sa.Double, nullable=True),
    column("max_running", sa.Integer, nullable=True),
    column("erasing", sa.Boolean, server_default=sa.false()),
    sa.Index("owners_to_erase", "name", postgresql_where=sa.text("erasing")),
)


def _amounts() -> list[sa.Column[Any]]:
    """`owner` is empty for the jobs that have none, and for owners who were erased."""
    counts = ("turns", *Usage.__struct_fields__)
    return [
        *(column("owner", ID), column("day", sa.Date), column("agent", ID), column("model", ID)),
        *(column(name, sa.BigInteger) for name in counts),
        column("cost_usd", sa.Double),
        ctid(),
    ]


# Commits add charges, and never update one. Gateways move them into `usage`, which has their sums.
charges = sa.Table(
    "charges",
    metadata,
    *_amounts(),
    sa.Index("charges_by_owner", "owner", postgresql_where=sa.text("owner <> ''")),
)
usage = sa.Table(
    "usage",
    metadata,
    *_amounts(),
    sa.PrimaryKeyConstraint("owner", "day", "agent", "model"),
    sa.Index("usage_by_day", "day"),
)

# The workspaces of deleted jobs, until an executor of the pool says that it has removed them.
stale_workspaces = sa.Table(
    "stale_workspaces",
    metadata,
    column("pool", ID, primary_key=True),
    column("nonce", ID, primary_key=True),
    column("since", TIME),
)

# What each agent remembers. `owner` is empty for the jobs that have none.
memory_files = sa.Table(
    "memory_files",
    metadata,
    *(column(name, ID, primary_key=True) for name in ("owner", "agent", "path")),
    column("change", sa.LargeBinary),
    column("text", sa.LargeBinary),
)
# Its latest changes. Of two edits that were decided on one state, only one can add its version.
memory_changes = sa.Table(
    "memory_changes",
    metadata,
    *(column(name, ID, primary_key=True) for name in ("owner", "agent")),
    column("version", sa.BigInteger, primary_key=True),
    column("change", sa.LargeBinary),
)
