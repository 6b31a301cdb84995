"""Captions that people corrected, kept with their frames for training the captioner."""

import math
from collections.abc import Iterator
from typing import Literal

import msgspec

from streams.errors import Misconfigured
from streams.events import Post, digest
from streams.ledger import blob_uses
from streams.storage.blobs import BlobStore
from streams.storage.database import Database
from streams.storage.kv import VersionedKV
from workers.admin.review import erase_if_deleted

CORRECTIONS = "correction/"  # The prefix of their keys, and of their folders in the blob store.


class Correction(msgspec.Struct, frozen=True, kw_only=True):
    uri: str
    media: int  # Counts the post's media from 0.
    kind: Literal["image", "video"]
    caption: str
    original: str | None  # What the captioner wrote.
    frames: tuple[str, ...]  # Blob store keys of JPEG files, in time order,
    times: tuple[float | None, ...]  # and the second at which each is shown.


_decode = msgspec.msgpack.Decoder(Correction).decode


def store_correction(
    database: Database, blobs: BlobStore, post: Post, index: int, caption: str
) -> Correction:
    """Keep a correction until its post is deleted. It replaces an earlier one of the same media.

    The frames are copied, because the post's own expire sooner.
    """
    media = post.media[index]
    pictures = [picture for frame in media.frames if (picture := blobs.get(frame.key))]
    if not pictures or len(pictures) < len(media.frames):
        raise Misconfigured(f"the frames of {media.kind} {index + 1} are no longer kept")
    key = _key(post, index)
    correction = Correction(
        uri=post.uri,
        media=index,
        kind=media.kind,
        caption=caption,
        original=media.caption,
        frames=tuple(f"{key}/{number}.jpg" for number in range(len(pictures))),
        times=tuple(frame.at_s for frame in media.frames),
    )
    with database.write() as connection:  # First, so that no crash leaves frames that a delete would miss.
        blob_uses.keep(connection, {(key, post.uri): math.inf})
    for name, picture in zip(correction.frames, pictures, strict=True):
        blobs.put(name, picture)
    VersionedKV(database).put(key, msgspec.msgpack.encode(correction), post.uri)
    erase_if_deleted(database, post, folder=key)
    return correction


def corrected_caption(database: Database, post: Post, index: int) -> str | None:
    value = VersionedKV(database).get(_key(post, index))
    return _decode(value).caption if value else None


def corrections(database: Database) -> Iterator[Correction]:
    """All that are kept, in a stable order. A frame may be gone if its post is deleted meanwhile."""
    return map(_decode, VersionedKV(database).under(CORRECTIONS).values())


def _key(post: Post, index: int) -> str:
    """The key holds the media's hash rather than its index, because an edit may move or replace it."""
    return CORRECTIONS + digest(post.uri, post.media[index].sha256 or index)
