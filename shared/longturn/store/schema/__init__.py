"""The tables, as the migrations must leave them. The queries are built from these.

Content is `bytea`, because `jsonb` would rewrite it. A column with a `key` has that name in Python.
"""

from longturn.store.schema.columns import metadata
from longturn.store.schema.deployment_tables import (
    agents,
    database_id,
    declarations,
    definitions,
    format_,
    model_pauses,
    pools,
    rate_limits,
    readings,
    stalls,
    target_names,
    upload_parts,
    workers,
)
from longturn.store.schema.job_tables import (
    TAKEN,
    deliveries,
    identities,
    job_counts,
    jobs,
    log,
    schedules,
    signals,
    uncertain_writes,
    work,
)
from longturn.store.schema.owner_tables import (
    charges,
    listings,
    memory_changes,
    memory_files,
    owners,
    stale_workspaces,
    terms,
    usage,
)

__all__ = [
    "TAKEN",
    "agents",
    "charges",
    "database_id",
    "declarations",
    "definitions",
    "deliveries",
    "format_",
    "identities",
    "job_counts",
    "jobs",
    "listings",
    "log",
    "memory_changes",
    "memory_files",
    "metadata",
    "model_pauses",
    "owners",
    "pools",
    "rate_limits",
    "readings",
    "schedules",
    "signals",
    "stale_workspaces",
    "stalls",
    "target_names",
    "terms",
    "uncertain_writes",
    "upload_parts",
    "usage",
    "work",
    "workers",
]
