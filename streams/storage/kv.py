"""A key-value store that every replica polls for changes. It holds policies, precedents and trained heads.

It lives in the database rather than on a compacted topic so that a deleted post's copy is erased
at once, in the transaction that erases the post.
"""

from collections.abc import Iterable, Mapping

import sqlalchemy as sa

from streams.storage.database import Database, among, lock, upsert
from streams.storage.schema import shared

LOCK = "shared"  # Writers hold it, so that versions become visible in order.


class VersionedKV:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, key: str) -> bytes | None:
        value: bytes | None = self._database.scalar(sa.select(shared.c.value).where(shared.c.key == key))
        return value

    def under(self, prefix: str) -> dict[str, bytes]:
        """The values whose keys start with the prefix, sorted by key."""
        return {key: value for key, value in sorted(self.changes(prefix).poll().items()) if value}

    def made_from(self, uri: str, prefix: str) -> dict[str, bytes]:
        """The values that were made from this post, among those whose keys start with the prefix."""
        rows = self._database.rows(shared.select().where(shared.c.uri == uri))
        return {row.key: row.value for row in rows if row.value and row.key.startswith(prefix)}

    def put(self, key: str, value: bytes, uri: str | None = None) -> None:
        """Set a value. If it was made from the post at `uri`, it is erased when that post is deleted."""
        self.update({key: value}, {key: uri} if uri else None)

    def delete(self, key: str) -> None:
        self.update({key: None})

    def update(self, values: Mapping[str, bytes | None], uris: Mapping[str, str] | None = None) -> None:
        """Set many values in one transaction. A value of None deletes its key."""
        with self._database.write([LOCK]) as connection:
            version = _version(connection) + 1
            rows = [
                {"key": key, "version": version, "uri": (uris or {}).get(key), "value": value}
                for key, value in values.items()
            ]
            upsert(connection, shared, rows)

    def version(self, prefix: str = "") -> int:
        """A number that rises with every change to a key that starts with `prefix`."""
        with self._database.read() as connection:
            return _version(connection, prefix)

    def changes(self, prefix: str) -> "ChangeFeed":
        return ChangeFeed(self._database, prefix)


class ChangeFeed:
    def __init__(self, database: Database, prefix: str) -> None:
        self._database, self._prefix, self._seen = database, prefix, 0

    def poll(self) -> dict[str, bytes | None]:
        """The values that changed since the last call, or at first all of them. None means deleted."""
        with self._database.read() as connection:
            newest = _version(connection)
            rows = connection.execute(
                sa.select(shared.c.key, shared.c.value).where(
                    shared.c.version.between(self._seen + 1, newest),
                    shared.c.key.startswith(self._prefix, autoescape=True),
                )
            )
            changed = {key: value for key, value in rows}  # noqa: C416
        self._seen = newest
        return changed


def erase_made_from(connection: sa.Connection, uris: Iterable[str]) -> None:
    """Delete the values that were made from these posts."""
    for condition in among(shared.c.uri, uris):
        if connection.scalar(sa.select(sa.exists().where(condition))):
            lock(connection, [LOCK])
            erased = {"value": None, "uri": None, "version": _version(connection) + 1}
            connection.execute(shared.update().where(condition).values(erased))


def _version(connection: sa.Connection, prefix: str = "") -> int:
    under = [shared.c.key.startswith(prefix, autoescape=True)] if prefix else []
    return connection.scalar(sa.select(sa.func.max(shared.c.version)).where(*under)) or 0
