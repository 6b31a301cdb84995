"""Seen once: what was made of some bytes is kept beside their frames, for every replica.

Only what follows from the bytes is kept here, never anything of the post around them.
"""

from collections.abc import Callable
from functools import partial

import msgspec
from msgspec.structs import replace

from models.media.model_names import REVISION
from models.policy import Policy
from streams.events import Media, digest
from streams.storage.blobs import BlobStore, derived_folder
from workers.resources import Resources


class MediaCache:
    def __init__(self, blobs: BlobStore, models: dict[str, str], profile: str, policy: Policy) -> None:
        self._blobs = blobs
        self._setup = (REVISION, models, profile, policy.version)

    def decoded_key(self, sha256: str) -> str:
        return f"{derived_folder(sha256)}/decoded-{REVISION}"

    def reading_key(self, decoded: Media) -> str:
        """Names the frames too, since a decode that ran out of time has fewer."""
        name = digest(self._setup, decoded.frames, decoded.audio)
        return f"{derived_folder(str(decoded.sha256))}/read-{name}"

    def get(self, key: str) -> Media | None:
        content = self._blobs.get(key)
        return msgspec.msgpack.decode(content, type=Media) if content else None

    def put(self, key: str, media: Media | None) -> None:
        self._blobs.put(key, msgspec.msgpack.encode(media) if media else b"")


def cache_by_policy(resources: Resources) -> Callable[[Policy], MediaCache]:
    return partial(MediaCache, resources.blobs, resources.models.media_models, resources.models.profile)


def needs_reading(media: Media) -> bool:
    return bool(media.frames or media.audio) and not media.models


def with_reading(media: Media, reading: Media) -> Media:
    return replace(
        media,
        frames=reading.frames,
        caption=reading.caption,
        words=(*reading.words, *media.words),
        models=reading.models,
        error=media.error or reading.error,
    )
