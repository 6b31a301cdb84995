"""What a generative judge sees beside a post: its pictures, and the posts that it replies to or quotes."""

import asyncio
import io
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress

from anyio.from_thread import start_blocking_portal
from msgspec.structs import replace
from PIL import Image

from models.judges.base import Item
from streams.atproto.client import NetworkClient
from streams.atproto.http import PermanentError, TryLater
from streams.events import Post
from streams.ledger.archive import Archive
from streams.storage.blobs import BlobStore

FETCH_TIMEOUT_S = 2  # After this, a post is judged without the one that it replies to or quotes.


class ContextLoader(ExitStack):
    """Fetches on an event loop in a thread of its own, so that the judge can work meanwhile."""

    def __init__(self, archive: Archive, blobs: BlobStore, client: NetworkClient) -> None:
        super().__init__()
        self._archive, self._blobs = archive, blobs
        self._portal = self.enter_context(start_blocking_portal())
        self._client = self.enter_context(self._portal.wrap_async_context_manager(client))

    def load(self, posts: Sequence[Post]) -> tuple[list[Item], list[Future[Item]]]:
        """The items that need nothing fetched, and a future for each of the others."""
        wanted = {uri for post in posts for uri in (post.parent, post.quote) if uri}
        known = self._archive.posts(wanted) | {post.uri: post for post in posts}
        texts: dict[str | None, str] = {uri: known[uri].words() for uri in wanted & known.keys()}
        deleted = {uri for uri, case in self._archive.cases(wanted).items() if case.deleted}
        missing = wanted - known.keys() - deleted
        fetches = {uri: self._portal.start_task_soon(self._fetch_text, uri) for uri in missing}
        ready, pending = [], []
        for post in posts:
            item = Item(post, (), texts.get(post.parent, post.parent_text), texts.get(post.quote))
            if post.media or missing & {post.parent, post.quote}:
                pending.append(self._portal.start_task_soon(self._complete, item, fetches))
            else:
                ready.append(item)
        return ready, pending

    async def _fetch_text(self, uri: str) -> str | None:
        with suppress(TryLater, PermanentError):
            if post := await self._client.record(uri, FETCH_TIMEOUT_S):
                return post.words()
        return None

    async def _complete(self, item: Item, fetches: Mapping[str, Future[str | None]]) -> Item:
        post = item.post
        keys = [frame.key for media in post.media for frame in media.frames]
        frames = await asyncio.to_thread(list, map(self._blobs.get, keys)) if keys else []
        if None in frames:
            post = replace(post, error=post.error or "its frames expired before they were judged")
        parent, quoted = [
            await asyncio.wrap_future(fetches[uri]) if uri and uri in fetches else text
            for uri, text in ((post.parent, item.parent), (post.quote, item.quoted))
        ]
        pictures = [Image.open(io.BytesIO(frame), formats=["JPEG"]) for frame in frames if frame]
        return Item(post, pictures, parent, quoted)
