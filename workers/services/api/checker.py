"""Judges content at once, in memory, with the pipeline's own stages. Nothing is published or archived."""

import asyncio
import dataclasses
import io
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple, Self

import structlog
from msgspec.structs import replace

from streams.errors import Misconfigured, Unavailable
from streams.events import Claim, Decision, Media, Post, digest
from streams.ledger import blob_uses
from streams.ledger.case import Case
from streams.ledger.revisions import reconcile
from streams.ledger.updates import apply_event
from streams.revs import local_rev
from streams.topics import EMBEDDINGS, VERDICTS, Routed, first_topic
from workers.pools import build_stage
from workers.pools.ingest.originals import store_original
from workers.pools.trend.claims import claims_on
from workers.pools.uploads import UPLOAD_ORIGIN
from workers.resources import Resources
from workers.runtime.failures import unjudged
from workers.runtime.loop import lower_priority
from workers.runtime.runner import InMemoryRunner

log = structlog.get_logger()

THROUGH = ("decode", "caption", "risk", "actor", "vision")
# A request with more than this counts as bulk text.
SHORT_CHARACTERS, SHORT_CONTENTS = 10_000, 32


class Content(NamedTuple):
    """What gets one decision."""

    text: str
    images: tuple[bytes, ...] = ()


class Checker:
    """Short text, bulk text and images each have a queue, so that a quick request waits for no slow one."""

    def __init__(self, resources: Resources) -> None:
        self._short = _BatchQueue(resources, batch_size=32, max_waiting=1024, slow=False)
        self._bulk = _BatchQueue(resources, batch_size=1, max_waiting=32)
        self._images = _BatchQueue(resources, batch_size=4, max_waiting=32)

    async def __aenter__(self) -> Self:
        self._tasks = [asyncio.create_task(each.run()) for each in (self._short, self._bulk, self._images)]
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    async def watch(self) -> None:
        """Raise the error that ends a queue, such as the loss of the GPU, so that the process exits."""
        ended, _ = await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
        ended.pop().result()

    async def check(self, contents: Sequence[Content]) -> list[Decision]:
        """May raise `asyncio.QueueFull`, `Unavailable` or `Misconfigured`."""
        characters = sum(len(content.text) for content in contents)
        short = characters <= SHORT_CHARACTERS and len(contents) <= SHORT_CONTENTS
        has_images = any(content.images for content in contents)
        queue = self._images if has_images else self._short if short else self._bulk
        job = _Job(contents, asyncio.get_running_loop().create_future())
        queue.waiting.put_nowait(job)
        return await job.decisions


class _Job(NamedTuple):
    contents: Sequence[Content]
    decisions: asyncio.Future[list[Decision]]  # Cancelled if the caller stops waiting.


class _BatchQueue:
    """Takes the waiting requests as one batch, on a thread of its own. Models load with the first."""

    def __init__(self, resources: Resources, batch_size: int, max_waiting: int, slow: bool = True) -> None:
        self.waiting = asyncio.Queue[_Job](max_waiting)
        self._resources, self._batch_size, self._slow = resources, batch_size, slow
        self._runner: InMemoryRunner | None = None

    async def run(self) -> None:
        with ThreadPoolExecutor(1, "check", lower_priority if self._slow else None) as thread:
            on_thread = partial(asyncio.get_running_loop().run_in_executor, thread)
            try:
                while True:
                    jobs = await self._next_batch()
                    contents = [content for job in jobs for content in job.contents]
                    try:
                        decisions = iter(await on_thread(self._decide, contents))
                    except Exception as error:
                        for job in jobs:
                            with suppress(asyncio.InvalidStateError):
                                job.decisions.set_exception(error)
                    else:
                        for job in jobs:
                            with suppress(asyncio.InvalidStateError):
                                job.decisions.set_result([next(decisions) for _ in job.contents])
            finally:
                await on_thread(self._close)

    def _close(self) -> None:
        if self._runner:
            self._runner.close()

    async def _next_batch(self) -> list[_Job]:
        jobs: list[_Job] = []
        while not jobs or (len(jobs) < self._batch_size and not self.waiting.empty()):
            if not (job := await self.waiting.get()).decisions.cancelled():
                jobs.append(job)
        return jobs

    def _decide(self, contents: Sequence[Content]) -> list[Decision]:
        now = self._resources.snapshot()
        if "media" in now.shed and any(content.images for content in contents):
            raise Unavailable("media is shed")
        # An audit would make the verdict on the same text a matter of chance.
        now = dataclasses.replace(now, shed=now.shed | {"audits"})
        runner = self._runner = self._runner or InMemoryRunner(partial(build_stage, self._resources), now)
        runner.now = now
        with self._stored(contents) as posts:
            cases = {post.uri: Case(post.uri, post.did) for post in posts}
            for claim in _claims(runner, posts):
                cases[claim.post.uri] = apply_event(cases[claim.post.uri], claim)
        return [_decision(case) for case in cases.values()]

    @contextmanager
    def _stored(self, contents: Sequence[Content]) -> Iterator[list[Post]]:
        """The stages read images from the blob store. The ledger's next sweep deletes them there."""
        database, posts = self._resources.database, list(map(_as_post, contents))
        store = partial(store_original, database, self._resources.blobs)

        def with_media(post: Post, content: Content) -> Post:
            keys = [store(post, index, io.BytesIO(image)) for index, image in enumerate(content.images)]
            return replace(post, media=tuple(Media(kind="image", stored=key) for key in keys))

        try:
            yield list(map(with_media, posts, contents))
        finally:
            if any(content.images for content in contents):
                with database.write() as connection:
                    blob_uses.release(connection, [post.uri for post in posts])


def _as_post(content: Content) -> Post:
    id = f"moderation:{uuid.uuid4().hex}"
    return Post(
        uri=id,
        cid=digest(content),
        did=id,
        rev=local_rev(),
        seen_at=time.time(),
        origin=UPLOAD_ORIGIN,
        text=content.text,
    )


def _claims(runner: InMemoryRunner, posts: Sequence[Post]) -> list[Claim]:
    """As in the worker loop, a batch that raises is halved, and the post at fault goes to review."""
    now = runner.now
    try:
        outputs = runner.run((Routed(first_topic(post), post) for post in posts), THROUGH)
        embedded = [post for topic, post in outputs if topic is EMBEDDINGS]
        taught = [claims_on(now, head, head.match(embedded)[0]) for head in now.trend_heads.live]
    except (Unavailable, Misconfigured):
        raise
    except Exception as error:
        if half := len(posts) // 2:
            return _claims(runner, posts[:half]) + _claims(runner, posts[half:])
        log.error("content could not be judged", error=type(error).__name__)  # The detail may quote it.
        return [unjudged(posts[0], "ingest", type(error).__name__, now.policy.version)]
    return [*(claim for topic, claim in outputs if topic is VERDICTS), *(c for own in taught for c in own)]


def _decision(case: Case) -> Decision:
    decision = reconcile(case, time.time())[0].decision
    assert decision, "the stages make a claim on every post"
    return decision
