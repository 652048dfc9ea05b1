"""The SQL that stores a decision's `Changes`: its uncertain writes and its identities.

A commit includes it, guarded by the job's `seq`. For a job that is gone, it runs by itself.
"""

from typing import Any

from longturn.core.model.values import encode
from longturn.core.model.writes import Changes, Identity, UncertainWrite
from longturn.store.schema import TAKEN

# A late answer may show that a write did happen after all, and it then takes its identity back.
FREED_KEPT_DAYS = 7

# `allowed` has a row if the changes may be stored. `taken` has one if no other call was first.
TAKE_IDENTITY = """taken AS (
    INSERT INTO longturn.identities (id, tool, key, alias, owner, since, seconds, body, status)
    SELECT id, tool, key, alias, owner, to_timestamp(since), seconds, body, 'running'
    FROM allowed, (VALUES (
        $id::text, $tool::text, $key::text, $alias::text, $owner::text, $since::float8,
        $seconds::float8, $body::bytea
    )) AS t(id, tool, key, alias, owner, since, seconds, body)
    ON CONFLICT DO NOTHING RETURNING id
)"""

OTHERS = f"""uncertain AS (
    INSERT INTO longturn.uncertain_writes (
        job, nonce, root, call_id, tool, claim, cause, input, identity, why, seq, since, running_at,
        reconciling, cleared, owner
    )
    SELECT $job::text, $nonce::text, root, call_id, tool, claim, cause, input, identity, why, seq,
        to_timestamp(since), to_timestamp(running_at), reconciling, false, owner
    FROM allowed, unnest(
        $roots::text[], $call_ids::text[], $tools::text[], $claims::text[], $causes::text[],
        $inputs::bytea[], $identities::bytea[], $whys::bytea[], $seqs::int[], $sinces::float8[],
        $running_ats::float8[], $reconcilings::bool[], $owners::text[]
    ) AS n(
        root, call_id, tool, claim, cause, input, identity, why, seq, since, running_at,
        reconciling, owner
    )
    ON CONFLICT DO NOTHING
), concluded AS (
    UPDATE longturn.uncertain_writes u SET reconciling = false, verdict = c.verdict
    FROM allowed, unnest($concluded::text[], $verdicts::bytea[]) AS c(call_id, verdict)
    WHERE u.job = $job AND u.nonce = $nonce AND u.call_id = c.call_id
), cleared AS (
    UPDATE longturn.uncertain_writes u SET cleared = true
    FROM allowed, unnest($cleared_jobs::text[], $cleared_calls::text[]) AS c(job, call_id)
    WHERE u.job = c.job AND u.call_id = c.call_id
        AND EXISTS (SELECT FROM longturn.jobs WHERE id = u.job AND nonce = u.nonce)
), changed AS (
    UPDATE longturn.identities i SET status = c.new_status, ending = c.ending,
        expires_at = now() + CASE c.new_status
            WHEN 'done' THEN i.seconds * interval '1s'
            WHEN 'freed' THEN interval '{FREED_KEPT_DAYS} days' END
    FROM allowed, unnest($changed::text[], $statuses::text[], $endings::bytea[])
        AS c(id, new_status, ending)
    WHERE i.id = c.id AND i.status <> 'released' AND (i.status <> 'freed' OR NOT EXISTS (
        SELECT FROM longturn.identities rival
        WHERE {TAKEN} AND rival.tool = i.tool AND (rival.key = i.key OR rival.alias = i.alias)
    ))
)"""


def values_of(job_id: str, nonce: str, changes: Changes) -> dict[str, Any]:
    """The parameters of both parts. Text from outside is stored as bytes: it may contain NUL."""
    cleared = [write.split("/") for write in changes.cleared]
    return {
        "job": job_id,
        "nonce": nonce,
        **_added(changes.added),
        "concluded": list(changes.concluded),
        "verdicts": [verdict and encode(verdict) for verdict in changes.concluded.values()],
        "cleared_jobs": [job for job, _ in cleared],
        "cleared_calls": [call_id for _, call_id in cleared],
        "changed": [change.id for change in changes.identities],
        "statuses": [change.status for change in changes.identities],
        "endings": [encode(change) for change in changes.identities],
        **(_taken(changes.taken) if changes.taken else {}),
    }


def _added(writes: list[UncertainWrite]) -> dict[str, list[Any]]:
    as_they_are = ("root", "call_id", "tool", "claim", "cause", "seq", "since", "running_at")
    return {
        **{f"{name}s": [getattr(write, name) for write in writes] for name in as_they_are},
        "reconcilings": [write.reconciling for write in writes],
        "owners": [write.owner for write in writes],
        "inputs": [encode(write.input) for write in writes],
        "identities": [write.identity.encode() for write in writes],
        "whys": [write.why.encode() for write in writes],
    }


def _taken(identity: Identity) -> dict[str, Any]:
    columns = ("id", "tool", "key", "alias", "owner", "since", "seconds")
    return {name: getattr(identity, name) for name in columns} | {"body": encode(identity)}
