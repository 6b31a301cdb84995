"""Turn decoded media into captions, words and embeddings, batched across posts."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from models.policy import Policy
from streams.events import Media, Post
from streams.storage.blobs import BlobStore
from streams.topics import MEDIA, POSTS, Routed
from workers.pools.decode import MAX_RETRIES
from workers.pools.media_cache import MediaCache, cache_by_policy, needs_reading, with_reading
from workers.registry.snapshot import Snapshot
from workers.resources import Resources
from workers.runtime.stage import Stage

if TYPE_CHECKING:
    from models.media.reader import MediaReader

# Counted with the retries of fetching, so a post that used those up still has a few.
MAX_RETURNS = MAX_RETRIES + 3


class _Expired(Exception):
    def __init__(self, key: str) -> None:
        self.key = key


class CaptionStage(Stage[Post]):
    wait_s = 0.2

    def __init__(
        self,
        reader: "Callable[[Snapshot], MediaReader]",
        blobs: BlobStore,
        cache: Callable[[Policy], MediaCache],
        batch_size: int,
    ) -> None:
        self._load_reader, self._blobs, self._cache_for, self.batch_size = reader, blobs, cache, batch_size

    def load(self, now: Snapshot) -> "MediaReader":
        return self._load_reader(now)

    def __call__(self, events: Sequence[Post], now: Snapshot) -> list[Routed]:
        self._cache = self._cache_for(now.policy)
        wanted = {self._cache.reading_key(m): m for post in events for m in post.media if needs_reading(m)}
        readings = {key: reading for key in wanted if (reading := self._cache.get(key))}
        readings |= self._read(
            self.load(now), {key: media for key, media in wanted.items() if key not in readings}
        )
        return [self._route(post, readings) for post in events]

    def _read(self, reader: "MediaReader", unread: dict[str, Media]) -> dict[str, Media]:
        """Leaves out media of which anything has expired."""
        while unread:
            try:
                readings = dict(zip(unread, reader.read(list(unread.values()), self._load), strict=True))
            except _Expired as expired:
                sha256 = next(m.sha256 for m in unread.values() if str(m.sha256) in expired.key)
                self._cache.put(self._cache.decoded_key(str(sha256)), None)
                unread = {key: media for key, media in unread.items() if media.sha256 != sha256}
                continue
            for key, reading in readings.items():
                if reading.caption:  # A model that refused may answer the next time.
                    self._cache.put(key, reading)
            return readings
        return {}

    def _load(self, key: str) -> bytes:
        content = self._blobs.get(key)
        if content is None:
            raise _Expired(key)
        return content

    def _route(self, post: Post, readings: dict[str, Media]) -> Routed:
        done = []
        for media in post.media:
            if not needs_reading(media):
                done.append(media)
            elif reading := readings.get(self._cache.reading_key(media)):
                done.append(with_reading(media, reading))
            elif post.retries < MAX_RETURNS:
                return Routed(MEDIA, replace(post, retries=post.retries + 1))
            else:
                done.append(replace(media, frames=(), audio=None, error="its frames keep expiring unread"))
        return Routed(POSTS, replace(post, media=tuple(done)))


def build(resources: Resources) -> CaptionStage:
    # On a CPU a large batch gains little, and a stop would wait minutes for it. A GPU needs many rows.
    batch_size = {"cpu": 4, "endpoint": 16, "gpu": 128}[resources.models.profile]
    return CaptionStage(
        resources.models.media_reader, resources.blobs, cache_by_policy(resources), batch_size
    )
