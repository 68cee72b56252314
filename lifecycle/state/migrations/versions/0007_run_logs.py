"""Adds each run's log and origin, and leaves the progress and results of workers' tasks to DBOS."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("runs", sa.Column("origin", sa.JSON))
    op.create_table(
        "log_chunks",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("run", sa.Integer, sa.ForeignKey("runs.id"), nullable=False, index=True),
        sa.Column("name", sa.String(32), nullable=False, unique=True),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
    )
    # A row of either table lasts only as long as the command that waits for it, so there is nothing to carry over.
    op.drop_table("parcels")
    op.create_table(
        "tasks",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("zone", sa.Text, nullable=False),
        sa.Column("sender", sa.Text),
        sa.Column("version", sa.Text, nullable=False),
        sa.Column("sent", sa.DateTime(timezone=True), nullable=False),
        sa.Column("request", sa.LargeBinary, nullable=False),
    )
