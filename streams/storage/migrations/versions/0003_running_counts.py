"""Keep each subject's totals, so that a batch need not count its whole window again."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table("counted_authors", *_subject(), sa.Column("author", sa.Text(), primary_key=True))
    op.create_table(
        "counts",
        *_subject(),
        sa.Column("posts", sa.Integer(), nullable=False),
        sa.Column("authors", sa.Integer(), nullable=False),
    )
    op.execute("INSERT INTO counted_authors SELECT DISTINCT window_start, kind, value, author FROM counted")
    op.execute(
        "INSERT INTO counts SELECT window_start, kind, value, count(*), count(DISTINCT author)"
        " FROM counted GROUP BY window_start, kind, value"
    )


def _subject() -> list[sa.schema.SchemaItem]:
    return [
        sa.Column("window_start", sa.BigInteger(), primary_key=True),
        sa.Column("kind", sa.Text(), primary_key=True),
        sa.Column("value", sa.Text(), primary_key=True),
    ]
