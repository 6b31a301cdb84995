"""Expire activity without reading all of it."""

from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_index("ix_activity_expires_at", "activity", ["expires_at"])
