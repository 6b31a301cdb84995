"""Reference counting for the blob store: a folder is deleted when the last post that uses it expires."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import sqlalchemy as sa

from streams.ledger.review_queue import needs_a_person
from streams.storage.blobs import BlobStore
from streams.storage.database import Database, among, upsert
from streams.storage.schema import blob_uses

SWEEP_AT_ONCE = 1000
DELETES_AT_ONCE = 16
RELEASED = 0  # The expiry time of media that is to be deleted at once.
RENEWAL_S = 3600


def keep(connection: sa.Connection, uses: Mapping[tuple[str, str], float], did: str | None = None) -> None:
    """Set when each (folder, uri) expires."""
    rows = [
        {"folder": folder, "uri": uri, "expires_at": at, "did": did} for (folder, uri), at in uses.items()
    ]
    upsert(connection, blob_uses, rows)


def postpone(connection: sa.Connection, folder: str, expected: float, expires_at: float) -> None:
    """Set when a folder expires, unless someone has changed that from `expected` meanwhile."""
    unchanged = blob_uses.update().where(blob_uses.c.folder == folder, blob_uses.c.expires_at == expected)
    connection.execute(unchanged.values(expires_at=expires_at))


def release(connection: sa.Connection, uris: Iterable[str]) -> None:
    for these in among(blob_uses.c.uri, uris):
        connection.execute(blob_uses.update().where(these).values(expires_at=RELEASED))


def authors(database: Database, names: Sequence[str]) -> dict[str, str | None]:
    """For the posts with stored media whose URI or author is one of the names, the author if it is known."""
    named = blob_uses.c.uri.in_(names) | blob_uses.c.did.in_(names)
    return {row.uri: row.did for row in database.rows(blob_uses.select().where(named))}


def has_any(database: Database, uri: str) -> bool:
    return bool(database.scalar(sa.select(sa.exists().where(blob_uses.c.uri == uri))))


def sweep(database: Database, blobs: BlobStore, now: float) -> bool:
    """Delete a batch of folders that no post needs, and return whether any use had expired.

    Media that a reviewer has yet to see is renewed, unless it was released. The rows are deleted after the
    folders, so that a crash leaves no folder untracked.
    """
    expired = blob_uses.c.expires_at <= now
    some = sa.select(blob_uses.c.folder).where(expired).limit(SWEEP_AT_ONCE)
    if not (folders := {row.folder for row in database.rows(some)}):
        return False
    these = blob_uses.c.folder.in_(folders)
    awaited = these & expired & (blob_uses.c.expires_at > RELEASED) & needs_a_person(blob_uses.c.uri)
    with database.write() as connection:
        connection.execute(blob_uses.update().where(awaited).values(expires_at=now + RENEWAL_S))
        needed = set(connection.scalars(sa.select(blob_uses.c.folder).where(these, ~expired)))
    with ThreadPoolExecutor(DELETES_AT_ONCE) as threads:
        list(threads.map(blobs.delete_folder, folders - needed))
    database.delete(blob_uses, these, expired)
    return True
