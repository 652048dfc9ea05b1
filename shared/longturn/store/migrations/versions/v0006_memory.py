"""Adds what agents remember."""

from alembic import op

revision = "0006"
down_revision = "0005"

STATEMENTS = """
CREATE TABLE longturn.memory_files (
    owner text COLLATE "C", agent text COLLATE "C", path text COLLATE "C",
    change bytea NOT NULL,
    text bytea NOT NULL,
    PRIMARY KEY (owner, agent, path)
);
CREATE TABLE longturn.memory_changes (
    owner text COLLATE "C", agent text COLLATE "C", version bigint,
    change bytea NOT NULL,
    PRIMARY KEY (owner, agent, version)
);

UPDATE longturn.format SET version = 6
"""


def upgrade() -> None:
    for statement in STATEMENTS.split(";"):
        op.execute(statement)
