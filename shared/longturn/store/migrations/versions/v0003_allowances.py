"""The fleet's view of each model's rate limits. The release before can still use the rest."""

from alembic import op

revision = "0003"
down_revision = "0002"

STATEMENTS = """
CREATE TABLE longturn.allowances (
    model text COLLATE "C" PRIMARY KEY,
    version bigint NOT NULL,
    ledger bytea NOT NULL,
    shortage text NOT NULL,
    short_since timestamptz NOT NULL,
    short_until timestamptz NOT NULL
);

UPDATE longturn.format SET version = 3
"""


def upgrade() -> None:
    for statement in STATEMENTS.split(";"):
        op.execute(statement)
