"""Files and uploads have no repository, so ingest gives them a rev and stores a copy of their media."""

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

_count = itertools.count()  # Keeps revs in order when several rows arrive within one clock tick.


def local_rev() -> str:
    """Return a rev that increases with time, and sorts correctly among the network's revs."""
    return f"{tid(time.time())}{next(_count):012}"


def hold_in_flight(database: Database, uses: Iterable[tuple[str, str]]) -> None:
    """Keep each (folder, uri) until the ledger records the post, or for three days if it never does."""
    with database.write() as connection:
        blob_uses.keep(connection, dict.fromkeys(uses, time.time() + MEDIA.retention_days * DAY_S))


def store_original(database: Database, blobs: BlobStore, uri: str, version: str, file: IO[bytes]) -> str:
    """Copy a file to the blob store, where it expires with its post, and return its key."""
    folder = ORIGINALS + digest(uri, version)
    hold_in_flight(database, [(folder, uri)])
    blobs.put(f"{folder}/file", file)
    return f"{folder}/file"
