"""Follows a relay, PDS or Jetstream, and yields batches of events with the cursor to resume from."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field

import aiohttp
import structlog
from cachetools import FIFOCache, LRUCache
from msgspec.structs import replace
from tenacity import AsyncRetrying, retry_if_not_result, wait_random_exponential

from streams.atproto.frames import MAX_OPS, SourceEvent, StreamFrame
from streams.events import DeadLetter, Delete, Edit, Post
from streams.sources.endpoints import JETSTREAM_V2, cursor_key, dial_url, protocol_of
from streams.sources.scope import Scope

BATCH_EVENTS = 500
BATCH_BYTES = 4_000_000  # Of the frames that its events came from.
BATCH_WAIT_S = 0.1
WAITING_BATCHES = 32  # About five minutes of the network's posts.
RECENT_EVENTS = 20_000
RECENT_COMMITS = 20_000
MAX_MESSAGE_BYTES = 64 * 2**20  # Far above the protocol's cap: a larger message would block the stream.
LAG_ALARM_S = 300
GAP_EVENTS, GAP_MICROSECONDS = 1000, 60_000_000
BACK_OFF = wait_random_exponential(min=0.25, max=30)

log = structlog.get_logger()


@dataclass
class EventBatch:
    """Save `cursor` once `events` are safe. It goes down if the server starts its count again."""

    events: list[SourceEvent] = field(default_factory=list)
    cursor: int | None = None
    sent_at: float = 0.0  # Of its first frame.


_Queue = asyncio.Queue[EventBatch | None]  # None ends a connection.


@dataclass
class LiveSource:
    """`lost` is called if the server resumes far past the cursor, with the most events that were missed."""

    url: str
    scope: Scope
    silence_s: float
    lost: Callable[[int | None], None] = lambda events: None

    def __post_init__(self) -> None:
        self._protocol, self._origin = protocol_of(self.url), cursor_key(self.url)
        self._cursor_refused = False
        self._recent = FIFOCache[object, None](RECENT_EVENTS)
        self._commit_sizes = LRUCache[tuple[str, str], int](RECENT_COMMITS)  # In posts, by DID and rev.
        self._next_alarm = 0.0
        self._healthy = False  # The last connection advanced or was merely quiet, so there is no back-off.

    async def follow(self, saved_cursor: Callable[[], Awaitable[int | None]]) -> AsyncGenerator[EventBatch]:
        """Never ends. It yields all that one connection read before it calls `saved_cursor` to reconnect."""
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=None)) as self._session:
            while True:
                async for attempt in AsyncRetrying(retry=retry_if_not_result(bool), wait=BACK_OFF):
                    async with aclosing(self._connection(await saved_cursor())) as batches:
                        async for batch in batches:
                            yield batch
                    attempt.retry_state.set_result(self._healthy)

    async def _connection(self, saved: int | None) -> AsyncGenerator[EventBatch]:
        waiting: _Queue = asyncio.Queue(WAITING_BATCHES)
        self._healthy = False
        reader = asyncio.create_task(self._read(saved, waiting))
        try:
            while batch := await self._next(waiting):
                self._healthy |= batch.cursor is not None and (saved is None or batch.cursor > saved)
                yield batch
        finally:
            reader.cancel()
            await asyncio.wait([reader])

    async def _next(self, waiting: _Queue) -> EventBatch | None:
        """The silence timeout runs only here, so a busy consumer is never mistaken for a silent server."""
        if waiting.qsize() < 2:
            await asyncio.sleep(BATCH_WAIT_S)
        try:
            async with asyncio.timeout(self.silence_s):
                return await waiting.get()
        except TimeoutError:
            if not waiting.empty():
                return waiting.get_nowait()
            log.warning("source_silent", source=self._origin, seconds=self.silence_s)
            self._healthy = True
            return None

    async def _read(self, saved: int | None, waiting: _Queue) -> None:
        cursor = saved and max(saved - self._protocol.rewind, 1)
        if self._cursor_refused:
            log.warning("cursor_refused", source=self._origin, cursor=saved, resuming="from the oldest event")
            cursor, self._cursor_refused = self._protocol.oldest, False
        address = dial_url(self.url, cursor)
        try:
            async with self._session.ws_connect(
                address, max_msg_size=MAX_MESSAGE_BYTES, timeout=aiohttp.ClientWSTimeout(ws_close=1)
            ) as socket:
                log.info("source_connected", source=self._origin, cursor=address.query.get("cursor"))
                reason = await self._pump(socket, saved, waiting)
        except aiohttp.WSServerHandshakeError as error:
            reason = f"HTTP {error.status}"
            self._cursor_refused = (
                error.status == 400 and self._protocol is JETSTREAM_V2 and "cursor" in address.query
            )
        except Exception as error:  # After any failure, the source connects again.
            reason = f"{type(error).__name__}: {error}".replace(str(address), self._origin)
        log.warning("source_disconnected", source=self._origin, reason=reason)
        await waiting.put(None)

    async def _pump(self, socket: aiohttp.ClientWebSocketResponse, saved: int | None, waiting: _Queue) -> str:
        """Read until the connection ends, and say why. The newest batch grows until it is taken or full."""
        batch, size, newest = EventBatch(), 0, None
        async for message in socket:
            if message.type is aiohttp.WSMsgType.ERROR:
                return str(message.data)
            payload = message.data.encode() if isinstance(message.data, str) else message.data
            frame = StreamFrame(payload, self._origin, self._protocol.read)
            if frame.error:
                self._cursor_refused = frame.error == "FutureCursor" and newest is None
                return frame.error
            if waiting.empty() or len(batch.events) >= BATCH_EVENTS or size >= BATCH_BYTES:
                self._watch_lag(frame)
                batch, size = EventBatch(sent_at=min(frame.sent_at, time.time())), 0
                await waiting.put(batch)
            if frame.resync:
                self._commit_sizes[frame.resync] = MAX_OPS
            if frame.events:
                batch.events += filter(self._wanted, map(self._annotate, frame.events))
                size += len(payload)
            if frame.cursor is not None:
                if newest is None and saved is not None:
                    self._watch_gap(frame.cursor - saved - 1)
                newest = frame.cursor
            batch.cursor = newest
        return "closed by the server"

    def _annotate(self, event: SourceEvent) -> SourceEvent:
        """Mark the changes to posts outside the sample, and the posts of a resync."""
        if isinstance(event, Edit | Delete):
            return replace(event, sampled=self.scope.may_have_sampled(event.uri, time.time()))
        if not (isinstance(event, Post) and self._protocol is JETSTREAM_V2):
            return event
        # After a `#sync`, Jetstream v2 sends all of the account's posts again, as creates with its rev.
        # If we started after the `#sync`, they are recognised by being more than one commit can hold.
        commit = event.did, event.rev
        size = self._commit_sizes[commit] = self._commit_sizes.get(commit, 0) + 1
        return replace(event, replayed=True) if size > MAX_OPS else event

    def _wanted(self, event: SourceEvent) -> bool:
        """In scope, and not one of the repeats that a reconnection brings."""
        key: object = event
        if isinstance(event, Post):
            if not self.scope.admits(event):
                return False
            key = (event.uri, event.cid, event.rev, event.error)
        elif isinstance(event, DeadLetter):
            key = hash(event.payload)
        if key in self._recent:
            return False
        self._recent[key] = None
        return True

    def _watch_gap(self, gap: int) -> None:
        """Relays do not say when a cursor is past their window, and small gaps are normal."""
        if gap > (GAP_EVENTS if self._protocol.counts_events else GAP_MICROSECONDS):
            self.lost(gap if self._protocol.counts_events else None)

    def _watch_lag(self, frame: StreamFrame) -> None:
        now = time.time()
        if now > self._next_alarm and now - frame.sent_at > LAG_ALARM_S:
            log.warning("source_lagging", source=self._origin, seconds=round(now - frame.sent_at))
            self._next_alarm = now + 60
