"""The vectors of recent posts, stored so that a replica that takes over discovery has the same window."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from streams.atproto.record_types import parse_uri
from streams.events import PostVectors
from streams.ledger.archive import load_cases
from streams.storage.database import Database, insert_into
from streams.storage.schema import cases, sketches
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
        # The locks make row numbers visible in order, and keep out a concurrent delete of these posts.
        with self._database.write(["sketches", *authors]) as connection:
            known = load_cases(connection, cases.c.uri, {each.uri for each in batch})
            rows = [
                {"uri": each.uri, "seen_at": each.seen_at, "sketch": SKETCHES.message(each).value}
                for each in batch
                if each.uri not in known or not known[each.uri].deleted
            ]
            if rows:
                connection.execute(insert_into(connection, sketches).on_conflict_do_nothing(), rows)

    def unread(self) -> Iterator[list[PostVectors]]:
        """Yield what any replica has appended since the last call. The first call yields the whole log."""
        query = sketches.select().order_by(sketches.c.number).limit(BATCH)
        while rows := self._database.rows(query.where(sketches.c.number > self._read)):
            self._read = rows[-1].number
            yield [SKETCHES.decode(row.sketch) for row in rows]

    def expire(self, now: float) -> None:
        newest = sa.select(sa.func.max(sketches.c.number)).scalar_subquery()
        self._database.delete(sketches, sketches.c.number <= newest - KEPT)
        self._database.delete(sketches, sketches.c.seen_at < now - KEPT_S)
