"""Reading the whole archive quickly."""

import math
from collections.abc import Iterator
from itertools import islice

import msgspec
import sqlalchemy as sa

from streams.events import Post
from streams.storage.database import Database
from streams.storage.schema import archive

PAGE = 500

_decode = msgspec.msgpack.Decoder(Post).decode
_from_top = (archive.c.seen_at < sa.bindparam("top")) & (archive.c.seen_at >= sa.bindparam("bottom"))
_LAST_OF_PAGE = (
    sa.select(archive.c.seen_at).where(_from_top).order_by(archive.c.seen_at.desc()).offset(PAGE).limit(1)
)
_POSTS = sa.select(archive.c.post).where(_from_top)


def scan(database: Database, since: float = -math.inf) -> Iterator[list[Post]]:
    """The posts that arrived since then, the newest page first. No transaction outlasts its page."""
    top = math.inf
    while top > since:
        with database.read() as connection:
            last = connection.scalar(_LAST_OF_PAGE, {"top": top, "bottom": since})
            bottom = since if last is None else last
            page = connection.scalars(_POSTS, {"top": top, "bottom": bottom}).all()
        if page:
            yield list(map(_decode, page))
        top = bottom


def newest(database: Database, since: float, most: int | None, batch: int = PAGE) -> Iterator[list[Post]]:
    """The same posts in strict order, up to a number of them."""
    ordered = (
        post for page in scan(database, since) for post in sorted(page, key=lambda post: -post.seen_at)
    )
    posts = islice(ordered, most)
    while some := list(islice(posts, batch)):
        yield some
