"""Indexes the references to blobs. Otherwise the deletion of each blob would read all steps, runs and baselines."""

from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    for table, column in (("baselines", "entries"), ("runs", "agenda"), ("steps", "way_back")):
        op.create_index(f"ix_{table}_{column}", table, [column])
