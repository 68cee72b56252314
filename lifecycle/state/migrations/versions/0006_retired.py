"""Marks the holds of retired nodes, and drops the baselines that made blank nodes count as installed."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("holds", sa.Column("retired", sa.Boolean, nullable=False, server_default=sa.false()))
    # `retire` wrote these reasons, set no end, and voided all steps. A person's hold may only have such a reason.
    op.execute(
        "UPDATE holds SET retired = true WHERE kind = '' AND until IS NULL "
        "AND (reason = 'retired' OR substr(reason, 1, 9) = 'retired: ') AND NOT EXISTS "
        "(SELECT 1 FROM steps WHERE steps.target = holds.target AND status NOT IN ('restored', 'kept', 'void'))"
    )
    # Imaging sees no incarnation only on a node that runs no image.
    op.execute("DELETE FROM baselines WHERE stage = 'imaging' AND incarnation IS NULL")
