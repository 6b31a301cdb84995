"""Turn decoded media into captions, words and embeddings, batched across posts."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace
from platformdirs import user_cache_path

from streams.events import Media, Post
from streams.topics import MEDIA, POSTS, Message
from workers.pools.decode import MAX_RETRIES
from workers.pools.media_cache import MediaCache, needs_reading, with_reading
from workers.runtime.pool import Pool
from workers.runtime.resources import Resources

if TYPE_CHECKING:
    from models.media.reader import MediaReader

# Counted with the retries of fetching, so a post that used those up still has a few.
MAX_RETURNS = MAX_RETRIES + 3


class _Expired(Exception):
    def __init__(self, key: str) -> None:
        self.key = key


class Caption(Pool):
    wait_s = 0.2

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        # On a CPU a large batch gains little, and a stop would wait minutes for it. A GPU needs many rows.
        self.batch_size = {"cpu": 4, "endpoint": 16, "gpu": 128}[resources.profile]
        self._cache = MediaCache(resources)
        self._reader = _load_reader(resources, self._cache.models)

    def process(self, events: Sequence[Post]) -> list[Message]:
        wanted = {self._cache.reading_key(m): m for post in events for m in post.media if needs_reading(m)}
        readings = {key: reading for key in wanted if (reading := self._cache.get(key))}
        readings |= self._read({key: media for key, media in wanted.items() if key not in readings})
        return [self._route(post, readings) for post in events]

    def _read(self, unread: dict[str, Media]) -> dict[str, Media]:
        """Leaves out media of which anything has expired."""
        while unread:
            try:
                readings = dict(
                    zip(unread, self._reader.read(list(unread.values()), self._load), strict=True)
                )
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
        content = self.resources.blobs.get(key)
        if content is None:
            raise _Expired(key)
        return content

    def _route(self, post: Post, readings: dict[str, Media]) -> Message:
        done = []
        for media in post.media:
            if not needs_reading(media):
                done.append(media)
            elif reading := readings.get(self._cache.reading_key(media)):
                done.append(with_reading(media, reading))
            elif post.retries < MAX_RETURNS:
                return MEDIA.message(replace(post, retries=post.retries + 1))
            else:
                done.append(replace(media, frames=(), audio=None, error="its frames keep expiring unread"))
        return POSTS.message(replace(post, media=tuple(done)))


def _load_reader(resources: Resources, models: dict[str, str]) -> "MediaReader":
    from models.media.reader import MediaReader

    cache = user_cache_path("skysieve")
    return MediaReader(models, resources.captioner, resources.policy, cache, small=resources.profile == "cpu")
