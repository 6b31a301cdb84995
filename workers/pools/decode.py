"""The decode pool: fetches each post's media, and decodes it into frames, sound and subtitles."""

import asyncio
import hashlib
import io
import shutil
import time
from collections import defaultdict
from collections.abc import Coroutine, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, TypeVar

from msgspec.structs import replace

from models.media.decode.result import Unreadable
from models.media.decode.sandbox import Decoder
from models.media.limits import MAX_SUBTITLE_BYTES
from models.media.model_names import REVISION
from models.media.words import distinct, join_cues, read_subtitles
from models.parallel import cores
from streams.atproto.client import NetworkClient
from streams.atproto.http import PermanentError, TryLater
from streams.atproto.records import read_card_record
from streams.atproto.syntax import sha256_of
from streams.events import MAX_MEDIA, MAX_MEDIA_BYTES, Evidence, Frame, Media, Post
from streams.ledger.retention import without_deleted
from streams.storage.blobs import BlobStore, derived_folder
from streams.storage.database import Database
from streams.topics import FRAMES, POSTS, RETRY, Routed
from workers.pools.ingest.originals import hold_in_flight
from workers.pools.media_cache import decoded_key, get_cached, put_cached
from workers.registry.snapshot import Snapshot
from workers.resources import Resources
from workers.runtime.stage import Stage

MAX_RETRIES = 7  # After 5 s, 10 s, 20 s and so on: ten minutes in all.
FIRST_WAIT_S, LONGEST_WAIT_S = 5, 600
ABANDONED_S = 6 * 3600

T = TypeVar("T")


class DecodeStage(Stage[Post]):
    batch_size = 64  # A batch may wait `timeout_s` for one slow host and still keep up with the network.
    timeout_s: ClassVar[float] = 5

    def __init__(
        self, decoder: Decoder, fetcher: NetworkClient, database: Database, blobs: BlobStore, scratch: Path
    ) -> None:
        self._decoder, self._fetcher, self._database, self._blobs = decoder, fetcher, database, blobs
        self._scratch = scratch
        self._scratch.mkdir(exist_ok=True)
        self._threads = ThreadPoolExecutor(cores())  # Each waits for one child process of the decoder.
        self._files = asyncio.Semaphore(max(16, 2 * cores()))  # Bounds the scratch space that a batch takes.
        self._runner = asyncio.Runner()
        self._runner.run(self._fetcher.__aenter__())

    def __call__(self, posts: Sequence[Post], now: Snapshot) -> list[Routed]:
        posts = without_deleted(self._database, posts)  # Their media must not be fetched or stored again.
        self._uses: set[tuple[str, str]] = set()
        self._locks = defaultdict[str | None, asyncio.Lock](asyncio.Lock)  # By SHA-256.
        try:
            return self._runner.run(_gather(map(self._route, posts)))
        finally:
            hold_in_flight(self._database, self._uses, time.time())

    def maintain(self) -> None:
        """Remove the scratch folders that a killed process left behind."""
        for folder in self._scratch.iterdir():
            with suppress(FileNotFoundError):
                if folder.stat().st_mtime < time.time() - ABANDONED_S:
                    shutil.rmtree(folder)

    def close(self) -> None:
        self._threads.shutdown()
        self._decoder.close()
        self._runner.run(self._fetcher.__aexit__())
        self._runner.close()

    async def _route(self, post: Post) -> Routed:
        waits: list[float] = []
        post = await self._read_card(post, waits)
        media = await _gather(self._prepare(post, index, waits) for index in range(len(post.media)))
        if waits and post.retries < MAX_RETRIES:
            wait_s = min(max(FIRST_WAIT_S * 2**post.retries, *waits), LONGEST_WAIT_S)
            return Routed(RETRY, replace(post, retries=post.retries + 1, retry_at=time.time() + wait_s))
        readable = any(each.frames or each.audio for each in media)
        return Routed(FRAMES if readable else POSTS, replace(post, media=tuple(media)))

    async def _read_card(self, post: Post, waits: list[float]) -> Post:
        """Add the records that its link card shows. One that cannot be fetched stays unread."""
        for ref in post.card_records:
            try:
                record = await self._fetcher.pinned_record(ref.uri, ref.cid, self.timeout_s)
                post = read_card_record(post, ref, record)
            except (TryLater, PermanentError) as error:
                failed = replace(ref, error=f"could not be fetched: {error}")
                post = replace(post, card_records=tuple(failed if r == ref else r for r in post.card_records))
                if isinstance(error, TryLater):
                    waits.append(error.after_s)
                    break  # The rest wait for the retry too, so that a post costs at most one timeout.
        return post

    async def _prepare(self, post: Post, index: int, waits: list[float]) -> Media:
        """Decode one of the post's media, ignoring any earlier results. Temporary failures add to `waits`."""
        given = post.media[index]
        if not (given.cid or given.stored):
            return replace(given, error=given.error or "there is nothing to fetch")
        errors: list[str] = []

        async def attempt(step: Coroutine[Any, Any, T], subject: str = "") -> T | None:
            try:
                return await step
            except (TryLater, PermanentError) as error:
                if isinstance(error, TryLater):
                    waits.append(error.after_s)
                errors.append(f"{subject}could not be fetched: {error}")
            except Unreadable as error:
                errors.append(f"{subject}{error}")
            return None

        media = await attempt(self._media(given.did or post.did, given, index)) or Media(kind=given.kind)
        if media.sha256:
            self._uses.add((derived_folder(media.sha256), post.uri))
        files = await _gather(
            attempt(self._subtitles(post.did, cid), "subtitles: ") for cid in given.subtitles
        )
        return replace(
            media,
            cid=given.cid,
            did=given.did,
            stored=given.stored,
            alt=given.alt,
            subtitles=given.subtitles,
            words=distinct([*media.words, *(words for file in files for words in file or ())]),
            error=media.error or next(iter(errors), None),
        )

    async def _subtitles(self, did: str, cid: str) -> list[Evidence]:
        file = io.BytesIO()
        await self._fetcher.download(did, cid, file, MAX_SUBTITLE_BYTES, self.timeout_s)
        return read_subtitles(file.getvalue())

    async def _media(self, did: str, given: Media, index: int) -> Media:
        if index >= MAX_MEDIA:
            raise Unreadable(f"the post has more than the limit of {MAX_MEDIA} media")
        sha256 = given.sha256 or (sha256_of(given.cid) if given.cid else None)
        if sha256 and (cached := await asyncio.to_thread(get_cached, self._blobs, decoded_key(sha256))):
            return cached
        async with self._files:
            with TemporaryDirectory(dir=self._scratch) as folder:
                path = Path(folder, "original")
                with path.open("w+b") as file:
                    if given.stored:
                        sha256 = await asyncio.to_thread(self._copy, given.stored, file)
                    else:
                        await self._fetcher.download(
                            did, str(given.cid), file, MAX_MEDIA_BYTES, self.timeout_s
                        )
                async with self._locks[sha256]:
                    run = asyncio.get_running_loop().run_in_executor
                    return await run(self._threads, self._decode, path, str(sha256), given)

    def _copy(self, key: str, file: io.BufferedRandom) -> str:
        try:
            self._blobs.download(key, file)
        except FileNotFoundError:
            raise Unreadable("the file is no longer in the blob store") from None
        if file.tell() > MAX_MEDIA_BYTES:
            raise Unreadable(f"larger than the limit of {MAX_MEDIA_BYTES // 10**6} MB")
        file.seek(0)
        return hashlib.file_digest(file, "sha256").hexdigest()

    def _decode(self, path: Path, sha256: str, given: Media) -> Media:
        if cached := get_cached(self._blobs, decoded_key(sha256)):  # A duplicate in this batch.
            return cached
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
            frames=tuple(
                Frame(
                    key=store(name),
                    at_s=at_s,
                    pdq=decoded.hashes[name],
                    same_scene=name in decoded.same_scene,
                )
                for name, at_s in decoded.frames
            ),
            audio=decoded.sound and store(decoded.sound),
            words=distinct(words for cues in decoded.subtitles.values() for words in join_cues(cues)),
            error=decoded.error,
        )
        if decoded.repeatable and decoded.frames:
            put_cached(self._blobs, decoded_key(sha256), media)
        return media


def build(resources: Resources, stage: type[DecodeStage] = DecodeStage) -> DecodeStage:
    settings = resources.settings
    fetcher = NetworkClient(settings.plc_url, settings.allow_loopback)
    scratch = settings.state.absolute() / "scratch"
    return stage(Decoder(), fetcher, resources.database, resources.blobs, scratch)


async def _gather(steps: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like `asyncio.gather`, but waits for every step before it raises, so that none is left running."""
    tasks = [asyncio.create_task(step) for step in steps]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]
