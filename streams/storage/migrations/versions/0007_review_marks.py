"""Let a reviewer hold or skip a post that they have ruled on, and keep a ruling's labels in its mark."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    """SQLite cannot alter a primary key, so the table is made again. It holds only three days of marks."""
    old = op.get_bind().execute(sa.text("SELECT * FROM review_marks")).mappings().all()
    op.drop_table("review_marks")
    marks = op.create_table(
        "review_marks",
        *(sa.Column(name, sa.Text(), primary_key=True) for name in ("uri", "reviewer", "cid", "state")),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
        sa.Column("labels", sa.Text()),
    )
    op.create_index("ix_review_marks_reviewer", "review_marks", ["reviewer", "state", "at"])
    op.bulk_insert(marks, [dict(mark) for mark in old])
