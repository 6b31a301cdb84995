"""Files and uploads have no repository, so ingest stores a copy of their media."""

from collections.abc import Iterable
from typing import IO

from streams.events import Post, digest
from streams.ledger import blob_uses
from streams.storage.blobs import ORIGINALS, BlobStore, folders_of
from streams.storage.database import Database
from streams.times import DAY_S
from streams.topics import MEDIA

HOLD_S = MEDIA.retention_days * DAY_S
KAFKA_WAIT_S = 30 * DAY_S  # More than the retention of all the topics that a post passes through.
EMBEDDED_WAIT_S = 100 * 365 * DAY_S  # Work on the embedded bus never expires.


def hold_in_flight(database: Database, uses: Iterable[tuple[str, str]], since: float) -> None:
    """Keep each (folder, uri) until the ledger records the post, or for three days if it never does."""
    with database.write() as connection:
        blob_uses.keep(connection, dict.fromkeys(uses, since + HOLD_S))


def store_original(database: Database, blobs: BlobStore, post: Post, index: int, file: IO[bytes]) -> str:
    """Copy a file to the blob store, where it expires with its post, and return its key."""
    folder = ORIGINALS + digest(post.uri, post.rev, index)
    with database.write() as connection:
        blob_uses.keep(connection, {(folder, post.uri): post.seen_at + HOLD_S}, post.did)
    blobs.put(f"{folder}/file", file)
    return f"{folder}/file"


def hold_until_judged(database: Database, post: Post, *, on_kafka: bool) -> None:
    """Call this once the post is on the bus. Its originals then stay for as long as it can wait there."""
    expires_at = post.seen_at + (KAFKA_WAIT_S if on_kafka else EMBEDDED_WAIT_S)
    with database.write() as connection:
        for folder in (folder for media in post.media for folder in folders_of(media)):
            # If the ledger was quicker, the expiry that it has set stands.
            blob_uses.postpone(connection, folder, post.seen_at + HOLD_S, expires_at)
