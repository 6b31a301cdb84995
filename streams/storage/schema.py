"""The tables. A change here needs a migration beside it; a test compares the two."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    false,
)

from streams.storage.keys import TimeOrderedUri, order_by_time

metadata = MetaData()

cases = Table(
    "cases",
    metadata,
    Column("uri", TimeOrderedUri, primary_key=True),
    Column("did", Text, nullable=False, index=True),
    Column("origin", Text, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("ever_labelled", Boolean, nullable=False),
    Column("expires_at", Double, index=True),  # Null while it has a label or a person's ruling.
    Column("record", LargeBinary),  # Null once it has expired and only its revision is kept.
)
order_by_time(cases.primary_key)

archive = Table(
    "archive",
    metadata,
    Column("uri", TimeOrderedUri, primary_key=True),
    Column("seen_at", Double, nullable=False, index=True),
    Column("post", LargeBinary, nullable=False),
)
order_by_time(archive.primary_key)

deleted_accounts = Table(
    "deleted_accounts",
    metadata,
    Column("did", Text, primary_key=True),
    # The revs of the latest deletion, takedown and reactivation. Each is empty if there was none.
    Column("rev", Text, nullable=False),
    Column("takedown_rev", Text, nullable=False, server_default=""),
    Column("active_rev", Text, nullable=False, server_default=""),
)

account_deletions = Table(  # Announced on the network. Ingest confirms each before the ledger hears of it.
    "account_deletions",
    metadata,
    Column("did", Text, primary_key=True),
    Column("rev", Text, nullable=False),
    Column("confirmed", Boolean, nullable=False),
    Column("announced_at", Double, nullable=False),
    Column("due_at", Double, index=True),
)

strikes = Table(
    "strikes",
    metadata,
    Column("uri", Text, primary_key=True),
    Column("val", Text, primary_key=True),
    Column("did", Text, nullable=False, index=True),
    Column("at", Double, nullable=False),
)

account_checks = Table(
    "account_checks",
    metadata,
    Column("did", Text, primary_key=True),
    Column("due_at", Double, nullable=False, index=True),
)

locks = Table("locks", metadata, Column("name", BigInteger, primary_key=True, autoincrement=False))

outbox = Table(
    "outbox",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("did", Text, nullable=False),
    Column("written_at", Double, nullable=False),
    Column("topic", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("value", LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)

blob_uses = Table(
    "blob_uses",
    metadata,
    Column("folder", Text, primary_key=True),
    Column("uri", Text, primary_key=True, index=True),
    Column("expires_at", Double, nullable=False, index=True),
    Column("did", Text),  # The author of a file or upload, until the ledger has judged it.
)

cursors = Table(
    "cursors",
    metadata,
    Column("name", Text, primary_key=True),
    Column("position", BigInteger, nullable=False),
)

shared = Table(
    "shared",
    metadata,
    Column("key", Text, primary_key=True),
    Column("version", BigInteger, nullable=False, index=True),
    Column("uri", Text, index=True),
    Column("value", LargeBinary),  # Null once the key is deleted.
)

counted = Table(
    "counted",
    metadata,
    Column("window_start", BigInteger, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("value", Text, primary_key=True),
    Column("post", Text, primary_key=True, index=True),  # This and `author` are digests.
    Column("author", Text, nullable=False),
)

counted_authors = Table(
    "counted_authors",
    metadata,
    Column("window_start", BigInteger, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("value", Text, primary_key=True),
    Column("author", Text, primary_key=True),
)

counts = Table(
    "counts",
    metadata,
    Column("window_start", BigInteger, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("value", Text, primary_key=True),
    Column("posts", Integer, nullable=False),
    Column("authors", Integer, nullable=False),
)

activity = Table(
    "activity",
    metadata,
    Column("uri", TimeOrderedUri, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("at", Double),  # Null for a post that a person has ruled on.
    Column("rev", Text, nullable=False),
    Column("cid", Text, nullable=False),
    Column("did", Text, nullable=False),
    Column("suspect", Boolean, nullable=False),
    Column("claimed", Boolean, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
    Index("ix_activity_key", "key", "at"),
)
order_by_time(activity.primary_key)

tallies = Table(
    "tallies",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("month", Text, nullable=False),
    Column("figure", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Column("count", BigInteger, nullable=False),
)

sketches = Table(
    "sketches",
    metadata,
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("uri", TimeOrderedUri, nullable=False),
    Column("seen_at", Double, nullable=False, index=True),
    Column("sketch", LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)
order_by_time(UniqueConstraint(sketches.c.uri))

bursts = Table(
    "bursts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("until", Double, nullable=False, index=True),
    Column("record", LargeBinary, nullable=False),
)

matches = Table(
    "matches",
    metadata,
    Column("head", Text, primary_key=True),
    Column("uri", Text, primary_key=True),
    Column("rev", Text, primary_key=True),
    Column("cid", Text, nullable=False),
    Column("did", Text, nullable=False),
    Column("revision", BigInteger, nullable=False),  # The head's revision.
    Column("at", Double, nullable=False),
)

dead_letters = Table(
    "dead_letters",
    metadata,
    Column("id", Text, primary_key=True),
    Column("uri", Text, nullable=False, index=True),
    Column("at", Double, nullable=False, index=True),
    Column("letter", LargeBinary, nullable=False),
)

heartbeats = Table(
    "heartbeats",
    metadata,
    Column("process", Text, primary_key=True),
    Column("at", Double, nullable=False),
    Column("beats", LargeBinary, nullable=False),
)

losses = Table(
    "losses",
    metadata,
    Column("at", Double, primary_key=True),
    Column("place", Text, primary_key=True),
    Column("events", BigInteger),
)

reviews = Table(
    "reviews",
    metadata,
    Column("uri", Text, primary_key=True),
    Column("cid", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("rank", Double, nullable=False),
    Column("at", Double, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
    Column("group_id", Text, index=True),  # The `uri` of the row that stands for the post's group.
    Index("ix_reviews_rank", "rank", "at"),
    Index("ix_reviews_kind", "kind", "rank", "at"),
)

review_marks = Table(
    "review_marks",
    metadata,
    Column("uri", Text, primary_key=True),
    Column("reviewer", Text, primary_key=True),
    Column("cid", Text, primary_key=True),
    Column("state", Text, primary_key=True),
    Column("at", Double, nullable=False),
    Column("until", Double, nullable=False),
    Column("labels", Text),
    Index("ix_review_marks_reviewer", "reviewer", "state", "at"),
)

reviewers = Table(
    "reviewers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("salt", LargeBinary, nullable=False),
    Column("hash", LargeBinary, nullable=False),
)

logins = Table(
    "logins",
    metadata,
    Column("token", Text, primary_key=True),  # A digest, so that a copy of the table lets nobody log in.
    Column("reviewer", Text, nullable=False),
    Column("until", Double, nullable=False),
)

# The labeler's tables are explained in streams/labeler/.

_BYTEWISE = Text().with_variant(Text(collation="C"), "postgresql")  # Makes a prefix search a range scan.

label_log = Table(
    "label_log",
    metadata,
    Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
    Column("number", BigInteger, nullable=False),  # Consecutive, whereas `seq` may have gaps.
    Column("at", Double, nullable=False),
    Column("uri", _BYTEWISE, nullable=False),
    Column("cid", Text),
    Column("val", Text, nullable=False),
    Column("neg", Boolean, nullable=False),
    Column("cts", Text, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("latest", Boolean, nullable=False),  # Whether it is the newest row for its `uri` and `val`.
    Column("key", Text),
    Column("sig", LargeBinary),
    Column("exp", Text),
    Index("ix_label_log_at", "at", "number"),
    Index("ix_label_log_uri", "uri", "latest", "seq"),
)

label_outbox = Table(
    "label_outbox",
    metadata,
    Column("uri", Text, primary_key=True),
    Column("val", Text, primary_key=True),
    Column("revision", Integer, nullable=False),
    Column("cid", Text),
    Column("decided_at", Double, nullable=False),
    Column("rank", Double, nullable=False),
    Column("deleted", Boolean, nullable=False),
    Column("withheld", Text),
    Column("withheld_at", Double, nullable=False),
    Column("sent_cid", Text),
    Column("sent_at", Double, nullable=False),
    Column("lane", Text),
    Column("turn", Double),
    Column("waiting_since", Double),
    Column("exp", Text),
    Column("sent_exp", Text),
    Index("ix_label_outbox_lane", "lane", "turn", "waiting_since"),
)

label_rates = Table(
    "label_rates",
    metadata,
    Column("minute", BigInteger, primary_key=True),
    Column("val", Text, primary_key=True),
    Column("labels", Integer, nullable=False),
)

labeler_notes = Table(
    "labeler_notes",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", LargeBinary, nullable=False),
)

reports = Table(
    "reports",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("uri", Text, nullable=False, index=True),
    Column("cid", Text, nullable=False),
    Column("reporter", Text, nullable=False, index=True),
    Column("token", Text, nullable=False, unique=True),
    Column("at", Double, nullable=False, index=True),
    Column("appeal", Boolean, nullable=False),
    Column("reason", Text, nullable=False),
    Column("due_at", Double, index=True),  # Null once it has been handled.
    Column("reason_type", Text, nullable=False, server_default="other"),
    Column("answered", Boolean, nullable=False, server_default=false()),  # By a ruling or a label.
    sqlite_autoincrement=True,
)

referrals = Table(
    "referrals",
    metadata,
    Column("uri", Text, primary_key=True),
    Column("cid", Text, primary_key=True),
    Column("at", Double, nullable=False, index=True),
    Column("rank", Double, nullable=False),
    Column("sent_at", Double),
    Index("ix_referrals_sent_at", "sent_at", "rank"),
)
