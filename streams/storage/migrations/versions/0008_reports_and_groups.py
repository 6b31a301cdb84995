"""Keep why users report, review groups of posts as one item, and count what is done each month."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("reports", sa.Column("reason_type", sa.Text(), nullable=False, server_default="other"))
    op.add_column("reports", sa.Column("answered", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.execute("UPDATE reports SET reason_type = 'appeal', answered = due_at IS NULL WHERE appeal")
    op.add_column("reviews", sa.Column("group_id", sa.Text()))
    op.create_index("ix_reviews_group_id", "reviews", ["group_id"])
    op.create_table(
        "activity",
        sa.Column("uri", sa.Text(), primary_key=True),
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("at", sa.Double()),
        sa.Column("rev", sa.Text(), nullable=False),
        sa.Column("cid", sa.Text(), nullable=False),
        sa.Column("did", sa.Text(), nullable=False),
        sa.Column("suspect", sa.Boolean(), nullable=False),
        sa.Column("claimed", sa.Boolean(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
    )
    op.create_index("ix_activity_key", "activity", ["key", "at"])
    op.create_table(
        "tallies",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("month", sa.Text(), nullable=False),
        sa.Column("figure", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
    )
