"""The notifier's tables. The release before can still use the rest, and still deletes whole."""

from alembic import op

revision = "0002"
down_revision = "0001"

STATEMENTS = """
CREATE TABLE longturn.deliveries (
    job text COLLATE "C" NOT NULL REFERENCES longturn.jobs ON DELETE CASCADE,
    seq integer NOT NULL,
    id text COLLATE "C" NOT NULL,
    type text NOT NULL,
    target text COLLATE "C" NOT NULL,
    lane text COLLATE "C" NOT NULL,
    status text COLLATE "C" NOT NULL,
    attempts integer NOT NULL,
    detail text,
    holder text,
    created_at timestamptz NOT NULL,
    updated_at timestamptz NOT NULL,
    due timestamptz NOT NULL,
    PRIMARY KEY (job, seq, id)
) WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 5000);
CREATE INDEX deliveries_in_line ON longturn.deliveries (lane, due, seq) WHERE status = 'pending';
CREATE INDEX deliveries_gone ON longturn.deliveries (job) WHERE status = 'gone';

CREATE TABLE longturn.target_names (name text COLLATE "C" PRIMARY KEY);

UPDATE longturn.format SET version = 2
"""


def upgrade() -> None:
    for statement in STATEMENTS.split(";"):
        op.execute(statement)
