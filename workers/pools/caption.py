"""The caption pool: turns decoded media into captions, words and embeddings, batched across posts."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from models.exact.matcher import matcher_for
from models.media.decode.result import MissingBlob
from models.parallel import cores
from streams.events import Frame, Media, Post
from streams.storage.blobs import BlobStore
from streams.topics import MEDIA, POSTS, Routed
from workers.pools.decode import MAX_RETRIES
from workers.pools.media_cache import decoded_key, get_cached, put_cached, reading_key
from workers.registry.snapshot import Snapshot
from workers.resources import Resources
from workers.runtime.stage import Stage

if TYPE_CHECKING:
    from models.media.reader import MediaReader

# Returns to the decode pool share `Post.retries` with failed downloads, so their limit is a little higher.
MAX_RETURNS = MAX_RETRIES + 3


class CaptionStage(Stage[Post]):
    wait_s = 0.2

    def __init__(
        self,
        reader: "Callable[[Snapshot], MediaReader]",
        blobs: BlobStore,
        batch_size: int,
        caption_all: bool = True,
    ) -> None:
        self._reader, self._blobs = reader, blobs
        self.batch_size, self._caption_all = batch_size, caption_all

    def load(self, now: Snapshot) -> "MediaReader":
        return self._reader(now)

    def __call__(self, posts: Sequence[Post], now: Snapshot) -> list[Routed]:
        reader = self.load(now)

        def key_of(media: Media) -> str:
            return reading_key(media, (reader.setup, now.policy.for_models.version))

        wanted = {key_of(media): media for post in posts for media in post.media if _is_unread(media)}
        # A post that is judged again has been flagged or reported, and one with an error will be reviewed.
        flagged = [post for post in posts if self._caption_all or post.attempt or post.errors()]
        must_caption = {key_of(media) for post in flagged for media in post.media}
        readings, exact = self._read(reader, wanted, must_caption), matcher_for(now.policy)
        return [_route(post, lambda media: readings.get(key_of(media)), exact.is_listed) for post in posts]

    def _read(
        self, reader: "MediaReader", wanted: dict[str, Media], must_caption: set[str]
    ) -> dict[str, Media]:
        """Media whose frames or sound have expired or are damaged is left out, and will be decoded again."""
        cached = {key: reading for key in wanted if (reading := get_cached(self._blobs, key))}
        bare = {key: each for key, each in cached.items() if each.caption_skipped and key in must_caption}
        unread = {key: media for key, media in wanted.items() if key not in cached}
        if_suspected = {index for index, key in enumerate(unread) if key not in must_caption}
        try:
            captioned = reader.add_captions([*bare.values()], self._blobs.get) if bare else []
            read = reader.read([*unread.values()], self._blobs.get, if_suspected)
        except MissingBlob as missing:
            sha256 = next(str(media.sha256) for media in wanted.values() if str(media.sha256) in missing.key)
            self._blobs.put(decoded_key(sha256), b"")
            others = {key: media for key, media in wanted.items() if media.sha256 != sha256}
            return self._read(reader, others, must_caption)
        new = dict(zip([*bare, *unread], [*captioned, *read], strict=True))
        for key, reading in new.items():
            if reading.caption or reading.caption_skipped:  # A model that refused may answer the next time.
                put_cached(self._blobs, key, reading)
        return cached | new


def _route(
    post: Post, reading_of: Callable[[Media], Media | None], is_listed: Callable[[Frame], bool]
) -> Routed:
    done = []
    for media in post.media:
        if not _is_unread(media):
            done.append(media)
        elif reading := reading_of(media):
            # A reading does not depend on the policy's listed pictures, so it may have left one out.
            kept = {frame.key: frame for frame in (*filter(is_listed, media.frames), *reading.frames)}
            done.append(
                replace(
                    media,
                    frames=tuple(kept[frame.key] for frame in media.frames if frame.key in kept),
                    skipped_frames=tuple(
                        replace(frame, key="")
                        for frame in media.frames
                        if frame.pdq and frame.key not in kept
                    ),
                    caption=reading.caption,
                    caption_skipped=reading.caption_skipped,
                    words=(*reading.words, *media.words),
                    links=reading.links,
                    models=reading.models,
                    error=media.error or reading.error,
                )
            )
        elif post.retries < MAX_RETURNS:
            return Routed(MEDIA, replace(post, retries=post.retries + 1))
        else:
            done.append(replace(media, frames=(), audio=None, error="its frames keep expiring unread"))
    return Routed(POSTS, replace(post, media=tuple(done)))


def _is_unread(media: Media) -> bool:
    return bool(media.frames or media.audio) and not media.models


def posts_per_batch(profile: str) -> int:
    """On a CPU, a batch keeps every core busy while one of them transcribes a clip. A GPU needs many rows."""
    return {"cpu": 8 * cores(), "endpoint": 16, "gpu": 128}[profile]


def build(resources: Resources) -> CaptionStage:
    models = resources.models
    batch_size = posts_per_batch(models.profile)
    return CaptionStage(models.media_reader, resources.blobs, batch_size, models.captions == "all")
