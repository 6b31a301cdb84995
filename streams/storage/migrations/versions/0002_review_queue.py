"""Add the review queue, filled from the cases that are in review, and the console's logins."""

import time

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

IN_REVIEW = b"\xa7verdict\xa6review"  # In MessagePack. The database passes over the records that lack it.
WEEK_S = 7 * 86_400


def upgrade() -> None:
    reviews = op.create_table(
        "reviews",
        sa.Column("uri", sa.Text(), primary_key=True),
        sa.Column("cid", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("rank", sa.Double(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
    )
    _fill(reviews)
    op.create_index("ix_reviews_expires_at", "reviews", ["expires_at"])
    op.create_index("ix_reviews_rank", "reviews", ["rank", "at"])
    op.create_index("ix_reviews_kind", "reviews", ["kind", "rank", "at"])
    op.create_table(
        "review_marks",
        sa.Column("uri", sa.Text(), primary_key=True),
        sa.Column("reviewer", sa.Text(), primary_key=True),
        sa.Column("cid", sa.Text(), primary_key=True),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
    )
    op.create_index("ix_review_marks_reviewer", "review_marks", ["reviewer", "state", "at"])
    op.create_table(
        "reviewers",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("salt", sa.LargeBinary(), nullable=False),
        sa.Column("hash", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "logins",
        sa.Column("token", sa.Text(), primary_key=True),
        sa.Column("reviewer", sa.Text(), nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
    )


def _fill(reviews: sa.Table) -> None:
    """Records are read as plain data, so that this keeps working however `Case` changes."""
    connection = op.get_bind()
    place = "instr(record, :part)" if connection.dialect.name == "sqlite" else "position(:part in record)"
    query = sa.text(f"SELECT uri, expires_at, record FROM cases WHERE {place} > 0")
    found = connection.execute(query, {"part": IN_REVIEW}, execution_options={"stream_results": True})
    for page in found.partitions(2000):
        rows = []
        for uri, expires_at, record in page:
            case = msgspec.msgpack.decode(record)
            if (decision := case.get("decision")) and decision["verdict"] == "review":
                suspected = decision["labels"] if decision["cause"] == "unsure" else []
                likeliest = suspected and max(suspected, key=lambda label: label["score"])["val"]
                rows.append(
                    {
                        "uri": uri,
                        "cid": decision["cid"],
                        "kind": likeliest or decision["cause"] or "unsure",
                        "rank": -(decision["score"] or 0),
                        "at": case["history"][-1][1],
                        "expires_at": expires_at or time.time() + WEEK_S,
                    }
                )
        if rows:
            connection.execute(reviews.insert(), rows)
