"""Discovery's window, kept so that whichever replica takes over sees what the last one saw."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from streams.atproto.syntax import POST_URI
from streams.events import PostVectors
from streams.ledger.archive import load_cases
from streams.storage.database import Database, insert_into
from streams.storage.schema import cases, sketches
from streams.topics import SKETCHES

KEPT = 65_536
KEPT_S = 3600
PAGE = 4096


class VectorLog:
    def __init__(self, database: Database) -> None:
        self._database, self._read = database, 0

    def append(self, batch: Sequence[PostVectors]) -> None:
        """Leaves out those whose URI is here already, or whose post is deleted."""
        authors = {name["did"] for each in batch if (name := POST_URI.fullmatch(each.uri))}
        # In turn, so that numbers appear in order, and so that no delete of these posts is under way.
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
        """What any replica has appended since the last call, and at first all."""
        while True:
            query = sketches.select().where(sketches.c.number > self._read).order_by(sketches.c.number)
            with self._database.read() as connection:
                rows = connection.execute(query.limit(PAGE)).all()
            if not rows:
                return
            self._read = rows[-1].number
            yield [SKETCHES.decode(row.sketch) for row in rows]

    def expire(self, now: float) -> None:
        newest = sa.select(sa.func.max(sketches.c.number)).scalar_subquery()
        with self._database.write() as connection:
            connection.execute(sketches.delete().where(sketches.c.number <= newest - KEPT))
            connection.execute(sketches.delete().where(sketches.c.seen_at < now - KEPT_S))
