"""What a generative judge sees beside a post: its pictures, and the posts that it answers or quotes."""

import asyncio
import io
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

from msgspec.structs import replace
from PIL import Image

from models.judges.base import Item
from streams.atproto.client import NetworkClient
from streams.atproto.http import PermanentError, TryLater
from streams.events import Post
from streams.ledger.archive import Archive
from streams.storage.blobs import BlobStore

PATIENCE_S = 2  # Context helps, but a verdict does not wait long for it.


class Context:
    def __init__(self, archive: Archive, blobs: BlobStore, fetcher: NetworkClient) -> None:
        self._archive, self._blobs = archive, blobs
        self._runner, self._open = asyncio.Runner(), AsyncExitStack()
        self._fetcher = self._runner.run(self._open.enter_async_context(fetcher))

    def gather(self, posts: Sequence[Post]) -> list[Item]:
        wanted = {uri for post in posts for uri in (post.parent, post.quote) if uri}
        known = self._archive.posts(wanted) | {post.uri: post for post in posts}
        deleted = {uri for uri, case in self._archive.cases(wanted).items() if case.deleted}
        known |= self._runner.run(self._fetch(wanted - known.keys() - deleted))
        texts: dict[str | None, str] = {uri: known[uri].words() for uri in wanted & known.keys()}
        return [self._item(post, texts) for post in posts]

    def close(self) -> None:
        with self._runner:
            self._runner.run(self._open.aclose())

    async def _fetch(self, uris: set[str]) -> dict[str, Post]:
        found = {}

        async def fetch(uri: str) -> None:
            with suppress(TryLater, PermanentError):
                if post := await self._fetcher.record(uri, PATIENCE_S):
                    found[uri] = post

        await asyncio.gather(*map(fetch, uris))
        return found

    def _item(self, post: Post, texts: dict[str | None, str]) -> Item:
        frames = [self._blobs.get(frame.key) for media in post.media for frame in media.frames]
        if None in frames:
            post = replace(post, error=post.error or "its frames expired before they were judged")
        pictures = [Image.open(io.BytesIO(frame), formats=["JPEG"]) for frame in frames if frame]
        return Item(post, pictures, texts.get(post.parent), texts.get(post.quote))
