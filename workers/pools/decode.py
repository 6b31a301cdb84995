"""Fetch each post's media and decode it into frames and sound."""

import asyncio
import hashlib
import io
import shutil
import threading
import time
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, TypeVar

from msgspec.structs import replace

from models.media.decode.result import Unreadable
from models.media.decode.sandbox import Decoder
from models.media.limits import MAX_SUBTITLE_BYTES
from models.media.model_names import REVISION
from models.media.words import distinct, read_subtitles
from models.policy import Policy
from streams.atproto.client import NetworkClient
from streams.atproto.http import PermanentError, TryLater
from streams.atproto.syntax import sha256_of
from streams.events import MAX_MEDIA, MAX_MEDIA_BYTES, Evidence, Frame, Media, Post
from streams.storage.blobs import BlobStore, derived_folder
from streams.storage.database import Database
from streams.topics import FRAMES, POSTS, RETRY, Routed
from workers.pools.ingest.originals import hold_in_flight
from workers.pools.media_cache import MediaCache, cache_by_policy, needs_reading, with_reading
from workers.registry.snapshot import Snapshot
from workers.resources import Resources
from workers.runtime.stage import Stage

MAX_RETRIES = 7  # After 5 s, 10 s, 20 s and so on: ten minutes in all.
FIRST_WAIT_S, LONGEST_WAIT_S = 5, 600
FILES_AT_ONCE = 16  # Bounds the disk that a batch takes.
ABANDONED_S = 6 * 3600

T = TypeVar("T")


class DecodeStage(Stage[Post]):
    batch_size = 16
    patience_s: ClassVar[float] = 5

    def __init__(
        self,
        decoder: Decoder,
        fetcher: NetworkClient,
        database: Database,
        blobs: BlobStore,
        cache: Callable[[Policy], MediaCache],
        scratch: Path,
    ) -> None:
        self._decoder, self._fetcher, self._database, self._blobs = decoder, fetcher, database, blobs
        self._cache_for, self._scratch = cache, scratch
        self._scratch.mkdir(exist_ok=True)
        self._decoding = threading.Lock()
        self._files = asyncio.Semaphore(FILES_AT_ONCE)
        self._runner = asyncio.Runner()
        self._runner.run(self._fetcher.__aenter__())

    def __call__(self, events: Sequence[Post], now: Snapshot) -> list[Routed]:
        self._cache = self._cache_for(now.policy)
        self._uses: set[tuple[str, str]] = set()
        try:
            return self._runner.run(_all(map(self._route, events)))
        finally:
            hold_in_flight(self._database, self._uses)

    def maintain(self) -> None:
        """Remove what a killed process left."""
        for folder in self._scratch.iterdir():
            with suppress(FileNotFoundError):
                if folder.stat().st_mtime < time.time() - ABANDONED_S:
                    shutil.rmtree(folder)

    def close(self) -> None:
        self._decoder.close()
        self._runner.run(self._fetcher.__aexit__())
        self._runner.close()

    async def _route(self, post: Post) -> Routed:
        waits: list[float] = []
        media = await _all(self._prepare(post, index, waits) for index in range(len(post.media)))
        if waits and post.retries < MAX_RETRIES:
            wait_s = min(max(FIRST_WAIT_S * 2**post.retries, *waits), LONGEST_WAIT_S)
            return Routed(RETRY, replace(post, retries=post.retries + 1, retry_at=time.time() + wait_s))
        return Routed(FRAMES if any(map(needs_reading, media)) else POSTS, replace(post, media=tuple(media)))

    async def _prepare(self, post: Post, index: int, waits: list[float]) -> Media:
        """Start from where the media is, whatever an earlier pass filled in."""
        given = post.media[index]
        if not (given.cid or given.stored):
            return replace(given, error=given.error or "there is nothing to fetch")
        faults: list[str] = []

        async def attempt(step: Coroutine[Any, Any, T], subject: str = "") -> T | None:
            try:
                return await step
            except TryLater as error:
                waits.append(error.after_s)
                faults.append(f"{subject}could not be fetched: {error}")
            except PermanentError as error:
                faults.append(f"{subject}could not be fetched: {error}")
            except Unreadable as error:
                faults.append(f"{subject}{error}")
            return None

        media = await attempt(self._media(post.did, given, index)) or Media(kind=given.kind)
        if media.sha256:
            self._uses.add((derived_folder(media.sha256), post.uri))
        files = await _all(attempt(self._subtitles(post.did, cid), "subtitles: ") for cid in given.subtitles)
        return replace(
            media,
            cid=given.cid,
            stored=given.stored,
            alt=given.alt,
            subtitles=given.subtitles,
            words=distinct([*media.words, *(words for file in files for words in file or ())]),
            error=media.error or next(iter(faults), None),
        )

    async def _subtitles(self, did: str, cid: str) -> list[Evidence]:
        file = io.BytesIO()
        await self._fetcher.download(did, cid, file, MAX_SUBTITLE_BYTES, self.patience_s)
        return read_subtitles(file.getvalue())

    async def _media(self, did: str, given: Media, index: int) -> Media:
        if index >= MAX_MEDIA:
            raise Unreadable(f"the post has more than the limit of {MAX_MEDIA} media")
        sha256 = given.sha256 or (sha256_of(given.cid) if given.cid else None)
        if sha256 and (seen := await asyncio.to_thread(self._recall, sha256)):
            return seen
        async with self._files:
            with TemporaryDirectory(dir=self._scratch) as folder:
                path = Path(folder, "original")
                with path.open("w+b") as file:
                    if given.stored:
                        sha256 = await asyncio.to_thread(self._copy, given.stored, file)
                    else:
                        await self._fetcher.download(
                            did, str(given.cid), file, MAX_MEDIA_BYTES, self.patience_s
                        )
                return await asyncio.to_thread(self._decode, path, str(sha256), given)

    def _copy(self, key: str, file: io.BufferedRandom) -> str:
        try:
            self._blobs.download(key, file)
        except FileNotFoundError:
            raise Unreadable("the file is no longer in the blob store") from None
        if file.tell() > MAX_MEDIA_BYTES:
            raise Unreadable(f"larger than the limit of {MAX_MEDIA_BYTES // 10**6} MB")
        file.seek(0)
        return hashlib.file_digest(file, "sha256").hexdigest()

    def _recall(self, sha256: str) -> Media | None:
        decoded = self._cache.get(self._cache.decoded_key(sha256))
        reading = decoded and self._cache.get(self._cache.reading_key(decoded))
        return with_reading(decoded, reading) if decoded and reading else decoded

    def _decode(self, path: Path, sha256: str, given: Media) -> Media:
        with self._decoding:
            if seen := self._recall(sha256):  # Perhaps by another post of this very batch.
                return seen
            decoded = self._decoder.decode(path, path.parent)

            def store(name: str) -> str:
                key = f"{derived_folder(sha256)}/{REVISION}-{name}"
                self._blobs.put(key, path.with_name(name))
                return key

            media = Media(
                kind="video" if decoded.moving else "image" if decoded.frames else given.kind,
                sha256=sha256,
                width=decoded.width,
                height=decoded.height,
                duration_s=decoded.duration_s,
                frames=tuple(Frame(key=store(name), at_s=at_s) for name, at_s in decoded.frames),
                audio=decoded.sound and store(decoded.sound),
                error=decoded.error,
            )
            if decoded.repeatable and decoded.frames:
                self._cache.put(self._cache.decoded_key(sha256), media)
            return media


def build(resources: Resources, stage: type[DecodeStage] = DecodeStage) -> DecodeStage:
    settings = resources.settings
    fetcher, scratch = (
        NetworkClient(settings.plc_url, settings.allow_loopback),
        settings.state.absolute() / "scratch",
    )
    return stage(Decoder(), fetcher, resources.database, resources.blobs, cache_by_policy(resources), scratch)


async def _all(steps: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like `gather`, but leaves nothing running when a step fails."""
    tasks = [asyncio.create_task(step) for step in steps]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]
