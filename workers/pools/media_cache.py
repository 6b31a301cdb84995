"""The cache of what was decoded and read from a file, stored beside its frames so that replicas share it.

An entry holds only what follows from the file's bytes, and nothing of the post around them.
"""

import zlib

import msgspec

from models.media.model_names import REVISION
from streams.events import Media, digest
from streams.storage.blobs import BlobStore, derived_folder


def decoded_key(sha256: str) -> str:
    return f"{derived_folder(sha256)}/decoded-{REVISION}"


def reading_key(decoded: Media, setup: object) -> str:
    """The key depends on the frames too, since a decode that ran out of time has fewer."""
    name = digest(REVISION, setup, decoded.frames, decoded.audio)
    return f"{derived_folder(str(decoded.sha256))}/read-{name}"


def get_cached(blobs: BlobStore, key: str) -> Media | None:
    """An entry that fails zlib's checksum counts as missing, and so is made again."""
    try:
        return msgspec.msgpack.decode(zlib.decompress(blobs.get(key) or b""), type=Media)
    except zlib.error:
        return None


def put_cached(blobs: BlobStore, key: str, media: Media) -> None:
    blobs.put(key, zlib.compress(msgspec.msgpack.encode(media)))
