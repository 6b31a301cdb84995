"""The posts that each head has a claim on, so that it can be withdrawn when the archive has lost them."""

import time
from collections.abc import Sequence

import sqlalchemy as sa

from streams.events import Post
from streams.storage.database import Database, upsert
from streams.storage.schema import cases, matches


def note_matches(database: Database, head: str, revision: int, posts: Sequence[Post]) -> None:
    common = {"head": head, "revision": revision, "at": time.time()}
    if rows := [{"uri": p.uri, "rev": p.rev, "cid": p.cid, "did": p.did, **common} for p in posts]:
        with database.write([f"matches {head}"]) as connection:
            upsert(connection, matches, rows)


def matched_posts(database: Database, head: str) -> list[Post]:
    """The newest first, each with only what names its version."""
    query = matches.select().where(matches.c.head == head).order_by(matches.c.at.desc())
    with database.read() as connection:
        rows = connection.execute(query)
        return [Post(uri=row.uri, cid=row.cid, did=row.did, rev=row.rev, seen_at=row.at) for row in rows]


def count_matches(database: Database) -> dict[str, int]:
    query = sa.select(matches.c.head, sa.func.count(matches.c.uri.distinct())).group_by(matches.c.head)
    with database.read() as connection:
        return {head: count for head, count in connection.execute(query)}  # noqa: C416


def drop_matches(database: Database, head: str, before_revision: int, posts: Sequence[Post]) -> None:
    these = (matches.c.uri == sa.bindparam("u")) & (matches.c.rev == sa.bindparam("r"))
    delete = matches.delete().where(matches.c.head == head, matches.c.revision < before_revision, these)
    if posts:
        with database.write([f"matches {head}"]) as connection:
            connection.execute(delete, [{"u": post.uri, "r": post.rev} for post in posts])


def forget_matches(database: Database, before: float) -> None:
    """Drop the old ones whose post the ledger no longer holds."""
    held = sa.exists().where(cases.c.uri == matches.c.uri, cases.c.record.is_not(None))
    with database.write() as connection:
        connection.execute(matches.delete().where(matches.c.at < before, ~held))
