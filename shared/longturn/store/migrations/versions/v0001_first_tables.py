"""The first tables."""

from alembic import op

revision = "0001"
down_revision = None

STATEMENTS = """
CREATE TABLE longturn.format (version integer NOT NULL, oldest_reader integer NOT NULL);
INSERT INTO longturn.format VALUES (1, 1);

CREATE TABLE longturn.jobs (
    id text COLLATE "C" PRIMARY KEY,
    nonce text NOT NULL,
    agent text COLLATE "C" NOT NULL,
    root text COLLATE "C",
    status text COLLATE "C" NOT NULL,
    seq integer NOT NULL,
    cost_usd double precision NOT NULL,
    has_holds boolean NOT NULL,
    created_at timestamptz NOT NULL,
    updated_at timestamptz NOT NULL,
    waiting_since timestamptz,
    approvals integer NOT NULL,
    state_version integer NOT NULL,
    state bytea NOT NULL
) WITH (fillfactor = 80, toast_tuple_target = 4000);
CREATE INDEX jobs_by_age ON longturn.jobs (created_at, id);
CREATE INDEX jobs_by_status ON longturn.jobs (status, created_at, id);
CREATE INDEX jobs_by_agent ON longturn.jobs (agent, created_at, id);
CREATE INDEX jobs_by_root ON longturn.jobs (root) WHERE root IS NOT NULL;

CREATE TABLE longturn.log (
    at timestamptz NOT NULL,
    seq integer NOT NULL,
    job text COLLATE "C" NOT NULL,
    events bytea NOT NULL,
    PRIMARY KEY (job, seq)
);

CREATE TABLE longturn.work (
    job text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    kind text COLLATE "C" NOT NULL,
    token integer NOT NULL,
    lane text COLLATE "C" NOT NULL,
    agent text COLLATE "C" NOT NULL,
    holder text,
    since timestamptz NOT NULL,
    due timestamptz NOT NULL,
    PRIMARY KEY (job, key)
) WITH (
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 5000,
    vacuum_truncate = false
);
CREATE INDEX work_by_due ON longturn.work (kind, due) WHERE kind <> 'turn' OR holder IS NOT NULL;
CREATE INDEX turns_in_line ON longturn.work (lane, agent, (token = 0), due)
    WHERE kind = 'turn' AND holder IS NULL;

CREATE TABLE longturn.definitions (digest text COLLATE "C" PRIMARY KEY, body bytea NOT NULL);

CREATE TABLE longturn.agents (
    name text COLLATE "C" PRIMARY KEY,
    definition text COLLATE "C" NOT NULL,
    started_at timestamptz NOT NULL
);

CREATE TABLE longturn.pools (name text COLLATE "C" PRIMARY KEY);

CREATE TABLE longturn.workers (
    pool text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    tools text[] NOT NULL,
    slots integer NOT NULL,
    busy integer NOT NULL,
    started_at timestamptz NOT NULL,
    alive_until timestamptz NOT NULL,
    PRIMARY KEY (pool, id)
);

CREATE TABLE longturn.model_holds (
    model text COLLATE "C" PRIMARY KEY,
    kind text NOT NULL,
    detail text NOT NULL,
    since timestamptz NOT NULL,
    until timestamptz NOT NULL
);

CREATE TABLE longturn.parts (
    pool text COLLATE "C" NOT NULL,
    upload text COLLATE "C" NOT NULL,
    number integer NOT NULL,
    at timestamptz NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (pool, upload, number)
);
ALTER TABLE longturn.parts ALTER data SET STORAGE EXTERNAL
"""


def upgrade() -> None:
    for statement in STATEMENTS.split(";"):
        op.execute(statement)
