"""The vectors of recent posts, stored so that a replica that takes over discovery has the same window."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from streams.atproto.record_types import parse_uri
from streams.events import PostVectors
from streams.ledger.archive import deleted_posts
from streams.storage.database import Database, insert_into, insert_rows
from streams.storage.schema import sketches
from streams.topics import SKETCHES

KEPT = 65_536
KEPT_S = 3600
BATCH = 4096


class VectorLog:
    def __init__(self, database: Database) -> None:
        self._database, self._read = database, 0

    def append(self, batch: Sequence[PostVectors]) -> None:
        """Add the vectors, except for posts that are already in the log or are deleted."""
        authors = {name.did for each in batch if (name := parse_uri(each.uri))}
        rows = [
            {"uri": each.uri, "seen_at": each.seen_at, "sketch": SKETCHES.message(each).value}
            for each in batch
        ]
        newest = sa.select(sa.func.max(sketches.c.number)).scalar_subquery()
        # The locks make row numbers visible in order, and keep out a concurrent delete of these posts.
        with self._database.write(["sketches", *authors]) as connection:
            deleted = deleted_posts(connection, {each.uri for each in batch})
            kept = [row for row in rows if row["uri"] not in deleted]
            # The new rows reuse these pages. Deleting a minute's rows at once would block the ledger.
            connection.execute(sketches.delete().where(sketches.c.number <= newest - KEPT))
            insert_rows(connection, insert_into(connection, sketches).on_conflict_do_nothing(), kept)

    def unread(self) -> Iterator[list[PostVectors]]:
        """Yield what any replica has appended since the last call. The first call yields the whole log."""
        query = sa.select(sketches.c.number, sketches.c.sketch).order_by(sketches.c.number).limit(BATCH)
        while rows := self._database.rows(query.where(sketches.c.number > self._read)):
            self._read = rows[-1].number
            yield [SKETCHES.decode(sketch) for _, sketch in rows]

    def expire(self, now: float) -> None:
        self._database.delete(sketches, sketches.c.seen_at < now - KEPT_S)
