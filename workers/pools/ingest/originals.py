"""What posts from files and uploads need in place of a repository: a rev, and a copy of their media."""

import itertools
import time
from collections.abc import Iterable
from typing import IO

from streams.atproto.syntax import tid
from streams.events import digest
from streams.ledger import blob_uses
from streams.storage.blobs import ORIGINALS, BlobStore
from streams.storage.database import Database
from streams.times import DAY_S
from streams.topics import MEDIA

_count = itertools.count()  # For clocks that tick less often than rows come.


def local_rev() -> str:
    """Rises with time. It sorts among the network's revs, so a row that comes after a delete is judged."""
    return f"{tid(time.time())}{next(_count):012}"


def hold_in_flight(database: Database, uses: Iterable[tuple[str, str]]) -> None:
    """Keep each (folder, uri) until the ledger hears of the post, and no longer if it never does."""
    with database.write() as connection:
        blob_uses.keep(connection, dict.fromkeys(uses, time.time() + MEDIA.retention_days * DAY_S))


def store_original(database: Database, blobs: BlobStore, uri: str, version: str, file: IO[bytes]) -> str:
    """Copy a file to the blob store, to go when its post does, and give its key."""
    folder = ORIGINALS + digest(uri, version)
    hold_in_flight(database, [(folder, uri)])
    blobs.put(f"{folder}/file", file)
    return f"{folder}/file"
