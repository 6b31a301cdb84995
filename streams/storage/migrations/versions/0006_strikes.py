"""Count strikes against accounts, and let their labels expire. Labels that stand already are no strikes."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "strikes",
        sa.Column("uri", sa.Text(), primary_key=True),
        sa.Column("val", sa.Text(), primary_key=True),
        sa.Column("did", sa.Text(), nullable=False, index=True),
        sa.Column("at", sa.Double(), nullable=False),
    )
    op.create_table(
        "account_checks",
        sa.Column("did", sa.Text(), primary_key=True),
        sa.Column("due_at", sa.Double(), nullable=False, index=True),
    )
    for table, column in (("label_log", "exp"), ("label_outbox", "exp"), ("label_outbox", "sent_exp")):
        op.add_column(table, sa.Column(column, sa.Text()))
