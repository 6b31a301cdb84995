"""The posts that each trend head matched, so that its claims can be withdrawn after the archive expires."""

import time
from collections.abc import Sequence

import sqlalchemy as sa

from streams.events import Post
from streams.storage.database import Database, upsert
from streams.storage.schema import cases, matches


def record_matches(database: Database, head: str, revision: int, posts: Sequence[Post]) -> None:
    common = {"head": head, "revision": revision, "at": time.time()}
    if rows := [{"uri": p.uri, "rev": p.rev, "cid": p.cid, "did": p.did, **common} for p in posts]:
        with database.write([f"matches {head}"]) as connection:
            upsert(connection, matches, rows)


def matched_posts(database: Database, head: str) -> list[Post]:
    """The head's matches, newest first, as posts that identify a version and have no content."""
    query = matches.select().where(matches.c.head == head).order_by(matches.c.at.desc())
    return [Post(uri=r.uri, cid=r.cid, did=r.did, rev=r.rev, seen_at=r.at) for r in database.rows(query)]


def matched_uris(database: Database, head: str, limit: int, offset: int = 0) -> list[str]:
    """The posts that `count_matches` counts, the newest match first."""
    query = sa.select(matches.c.uri).where(matches.c.head == head).group_by(matches.c.uri)
    query = query.order_by(sa.func.max(matches.c.at).desc(), matches.c.uri)
    return [row.uri for row in database.rows(query.limit(limit).offset(offset))]


def count_matches(database: Database) -> dict[str, int]:
    query = sa.select(matches.c.head, sa.func.count(matches.c.uri.distinct())).group_by(matches.c.head)
    return {head: count for head, count in database.rows(query)}  # noqa: C416


def drop_matches(database: Database, head: str, before_revision: int, posts: Sequence[Post]) -> None:
    these = (matches.c.uri == sa.bindparam("u")) & (matches.c.rev == sa.bindparam("r"))
    delete = matches.delete().where(matches.c.head == head, matches.c.revision < before_revision, these)
    if posts:
        with database.write([f"matches {head}"]) as connection:
            connection.execute(delete, [{"u": post.uri, "r": post.rev} for post in posts])


def expire_matches(database: Database, before: float) -> None:
    """Delete old matches of posts that the ledger no longer has a case for."""
    held = sa.exists().where(cases.c.uri == matches.c.uri, cases.c.record.is_not(None))
    database.delete(matches, matches.c.at < before, ~held)
