"""Serves the label log: `queryLabels` and `subscribeLabels`."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import structlog
from aiohttp import web

from streams.atproto import label_codec
from streams.errors import Unavailable
from streams.labeler.log import LabelLog
from streams.labeler.state_store import Subscriber
from workers.services.labeler.xrpc import XrpcResponseError, invalid, number, reply

T = TypeVar("T")
log = structlog.get_logger()

PAGE = 500
MAX_PATTERNS, MAX_PREFIXES = 250, 10
MAX_SUBSCRIBERS = 500
STALLED_S = 120


class LabelFeed:
    """Each subscriber reads the log at its own pace, so a slow one delays no other. A shadow has no log."""

    def __init__(self, did: str, labels: LabelLog | None) -> None:
        self.subscribers: dict[asyncio.Task[None], Subscriber] = {}
        self.future_cursor: int | None = None
        self._did, self._labels = did, labels
        self._head, self._advanced = 0, asyncio.Condition()
        # Separate thread pools, so that queries cannot delay the stream, and neither can delay publishing.
        self._querying, self._streaming = ThreadPoolExecutor(2, "query"), ThreadPoolExecutor(2, "stream")

    async def poll(self) -> None:
        """Wake the subscribers if the log has grown, whichever replica wrote to it."""
        if self._labels and (head := await _run_on(self._streaming, self._labels.head)) > self._head:
            async with self._advanced:
                self._head = head
                self._advanced.notify_all()

    async def close(self, _: web.Application) -> None:
        for sender in self.subscribers:
            sender.cancel()

    async def query(self, request: web.Request) -> web.Response:
        patterns, sources = request.query.getall("uriPatterns", []), request.query.getall("sources", [])
        limit, cursor = number(request, "limit", 1, 250) or 50, number(request, "cursor") or 0
        if not 0 < len(patterns) <= MAX_PATTERNS or sum("*" in each for each in patterns) > MAX_PREFIXES:
            raise invalid(f"give 1 to {MAX_PATTERNS} uriPatterns, at most {MAX_PREFIXES} of them prefixes")
        if any("*" in pattern[:-1] for pattern in patterns):
            raise invalid("a pattern may have * only at its end")
        if not self._labels or (sources and self._did not in sources):
            return reply({"labels": []})
        found = await _run_on(self._querying, self._labels.query, patterns, cursor, limit)
        labels = [label_codec.as_json(label, self._did) for label in found]
        return reply({"labels": labels} | ({"cursor": str(found[-1].seq)} if len(found) == limit else {}))

    async def subscribe(self, request: web.Request) -> web.WebSocketResponse:
        cursor = number(request, "cursor")
        if len(self.subscribers) >= MAX_SUBSCRIBERS:
            raise XrpcResponseError(503, "NotEnoughResources", "there are too many subscribers")
        await self.poll()
        subscriber = Subscriber(
            agent=request.headers.get("User-Agent", "")[:100].encode("ascii", "replace").decode(),
            since=time.time(),
            cursor=self._head if cursor is None else cursor,
        )
        socket = web.WebSocketResponse(compress=False, heartbeat=STALLED_S / 2, max_msg_size=1024, timeout=1)
        await socket.prepare(request)
        if self._labels and subscriber.cursor > max(self._head, self._labels.floor):
            self.future_cursor = cursor
            log.warning("a subscriber's cursor is ahead of the log", cursor=cursor, head=self._head)
            await socket.send_bytes(label_codec.error_frame("FutureCursor", "the cursor is ahead of the log"))
            await socket.close()
            return socket
        sender = asyncio.create_task(self._send(socket, subscriber))
        listener = asyncio.create_task(_read_until_closed(socket))
        self.subscribers[sender] = subscriber
        try:
            await asyncio.wait([sender, listener], return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self.subscribers[sender]
            sender.cancel()
            listener.cancel()
        with suppress(TimeoutError):
            await asyncio.wait_for(socket.close(), 2)
        if request.transport:
            request.transport.abort()  # A peer that reads nothing would keep it open forever.
        return socket

    async def _send(self, socket: web.WebSocketResponse, subscriber: Subscriber) -> None:
        with suppress(ConnectionError, TimeoutError, Unavailable):  # It can come back with its cursor.
            while True:
                async with self._advanced:
                    await self._advanced.wait_for(lambda: self._head > subscriber.cursor)
                assert self._labels  # A shadow's head stays at 0.
                page = await _run_on(self._streaming, self._labels.after, subscriber.cursor, PAGE)
                if not page:  # The database was restored from a backup meanwhile.
                    return
                async with asyncio.timeout(STALLED_S):
                    for label in page:
                        await socket.send_bytes(label_codec.frame(label, self._did))
                subscriber.cursor = page[-1].seq


async def _read_until_closed(socket: web.WebSocketResponse) -> None:
    """Reading makes aiohttp answer pings, and notices when the peer leaves."""
    async for _ in socket:
        pass


async def _run_on(threads: ThreadPoolExecutor, call: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.get_running_loop().run_in_executor(threads, call, *arguments)
