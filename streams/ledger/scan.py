"""Reading the whole archive quickly."""

import math
from collections.abc import Iterator
from itertools import islice

import sqlalchemy as sa

from streams.events import Post
from streams.ledger.archive import unpack_post
from streams.storage.database import Database
from streams.storage.schema import archive

PAGE = 500

_seen_at = archive.c.seen_at


def scan(database: Database, since: float = -math.inf) -> Iterator[list[Post]]:
    """Yield the posts that arrived since then in batches, the newest first, each in its own transaction."""
    top = math.inf
    while top > since:
        older = sa.select(_seen_at).where(_seen_at < top, _seen_at >= since).order_by(_seen_at.desc())
        last = database.scalar(older.offset(PAGE).limit(1))
        bottom = since if last is None else last
        with database.read() as connection:
            packed = connection.scalars(sa.select(archive.c.post).where(_seen_at < top, _seen_at >= bottom))
            posts = list(map(unpack_post, packed))
        if posts:
            yield posts
        top = bottom


def newest(database: Database, since: float, most: int | None, batch: int = PAGE) -> Iterator[list[Post]]:
    """Like `scan`, but also sorted within each batch, and with at most `most` posts in all."""
    ordered = (
        post for page in scan(database, since) for post in sorted(page, key=lambda post: -post.seen_at)
    )
    posts = islice(ordered, most)
    while some := list(islice(posts, batch)):
        yield some
