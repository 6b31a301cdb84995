"""Let accounts come back or be taken down, lock authors exactly, and find all that a post left behind."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "account_deletions",
        sa.Column("did", sa.Text(), primary_key=True),
        sa.Column("rev", sa.Text(), nullable=False),
        sa.Column("confirmed", sa.Boolean(), nullable=False),
        sa.Column("announced_at", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double(), index=True),
    )
    # A longer rev than a TID's is from `skysieve forget`, and not from the network.
    op.execute(
        "INSERT INTO account_deletions SELECT did, rev, true, 0, null FROM deleted_accounts"
        " WHERE length(rev) <= 13"
    )
    for name in ("takedown_rev", "active_rev"):
        op.add_column("deleted_accounts", sa.Column(name, sa.Text(), nullable=False, server_default=""))
    op.create_table("locks", sa.Column("name", sa.BigInteger(), primary_key=True, autoincrement=False))
    op.execute("UPDATE reviews SET rank = rank - 2 WHERE kind = 'self-harm'")  # These are now urgent.
    op.create_index("ix_counted_post", "counted", ["post"])
