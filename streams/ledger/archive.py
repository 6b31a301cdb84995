"""Reading what the ledger has kept: cases with their decisions, and the posts themselves."""

from collections.abc import Iterable, Iterator

import sqlalchemy as sa

from streams.events import Decision, Post
from streams.ledger.case import Case
from streams.storage.compression import unpacker
from streams.storage.database import Database, select_among
from streams.storage.schema import archive, cases

PAGE = 2000

_unpack_case = unpacker(Case)
unpack_post = unpacker(Post)


class Archive:
    def __init__(self, database: Database) -> None:
        self._database = database

    def cases(self, uris: Iterable[str]) -> dict[str, Case]:
        with self._database.read() as connection:
            return load_cases(connection, cases.c.uri, uris)

    def posts(self, uris: Iterable[str]) -> dict[str, Post]:
        """The judged posts that have not expired, with their captions and embeddings."""
        with self._database.read() as connection:
            return {row.uri: unpack_post(row.post) for row in select_among(connection, archive.c.uri, uris)}

    def case(self, uri: str) -> Case | None:
        return self.cases([uri]).get(uri)

    def post(self, uri: str) -> Post | None:
        return self.posts([uri]).get(uri)

    def walk(self, uris: list[str]) -> Iterator[Case]:
        """Yield the cases of the URIs that have one, in the order given, in bounded memory."""
        for start in range(0, len(uris), PAGE):
            page = uris[start : start + PAGE]
            found = self.cases(page)
            yield from (found[uri] for uri in page if uri in found)

    def decisions_from(self, origins: Iterable[str]) -> Iterator[Decision]:
        """The current decisions of all posts that came from these sources."""
        return (case.decision for case in self._stream(cases.c.origin.in_(list(origins))) if case.decision)

    def standing(self) -> Iterator[Case]:
        """The cases that have a label or a person's ruling."""
        return self._stream(cases.c.expires_at.is_(None) & cases.c.record.is_not(None))

    def _stream(self, condition: sa.ColumnElement[bool]) -> Iterator[Case]:
        with self._database.read() as connection:
            rows = connection.execute(cases.select().where(condition), execution_options={"yield_per": PAGE})
            yield from map(_case, rows)


def load_cases(connection: sa.Connection, column: sa.Column[str], values: Iterable[str]) -> dict[str, Case]:
    return {row.uri: _case(row) for row in select_among(connection, column, values)}


def _case(row: sa.Row[tuple[object, ...]]) -> Case:
    if row.record is None:
        return Case(row.uri, row.did, revision=row.revision, ever_labelled=True)
    return _unpack_case(row.record)
