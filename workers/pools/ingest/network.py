"""Reads the live sources: follows each stream, saves its cursor, and confirms account deletions."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing
from functools import partial

from streams.atproto.client import NetworkClient
from streams.atproto.frames import SourceEvent
from streams.ledger.archive import Archive
from streams.sources.deletions import AccountDeletions
from streams.sources.endpoints import cursor_key
from streams.sources.live import BATCH_EVENTS, EventBatch, LiveSource
from streams.sources.pds import HostedAccountFilter
from streams.sources.scope import Scope
from streams.storage.cursors import load_cursor, save_cursor
from streams.storage.database import Database
from workers.runtime.shutdown import Stop
from workers.runtime.stats import PoolStats
from workers.settings import Settings

SAVE_EVERY_S = 2
CHECK_DELETIONS_EVERY_S = 0.5


class NetworkReader:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        send: Callable[[Sequence[SourceEvent]], Awaitable[None]],
        stats: PoolStats,
        stop: Stop,
    ) -> None:
        self._database, self._send, self._stats, self._stop = database, send, stats, stop
        self._silence_s = settings.silence_s
        self._client = NetworkClient(settings.plc_url, settings.allow_loopback)
        self._scope = Scope(settings.langs, settings.sample, settings.members, self._was_judged)
        self._deletions = AccountDeletions(database, self._client, self._scope, send)

    async def run(self, urls: Iterable[str], newest: dict[str, float]) -> None:
        """Read until stopped. `newest` is updated with the time of each source's last event."""
        record = partial(asyncio.to_thread, self._scope.record_sample, self._database, time.time())
        await self._stop.retry(record, self._stats)
        async with self._client:
            checks = self._stop.repeat(
                CHECK_DELETIONS_EVERY_S, lambda: self._deletions.check_due(time.time())
            )
            jobs = checks, *(self._follow(url, newest) for url in urls)
            await self._stop.together(*map(self._stop.cancelling, jobs))

    async def _follow(self, url: str, newest: dict[str, float]) -> None:
        name, hosted, save_by = cursor_key(url), HostedAccountFilter(url, self._client), 0.0
        load = partial(asyncio.to_thread, load_cursor, self._database, name)
        saved_cursor = partial(self._stop.retry, load, self._stats)

        async def deliver(batch: EventBatch) -> None:
            nonlocal save_by
            events = await hosted.filter(batch.events)
            await self._send(await asyncio.to_thread(self._deletions.hold_back, events, time.time()))
            # A full batch means that we are catching up. Saves wait for the ledger, so they are then rarer.
            skip_save = len(batch.events) >= BATCH_EVENTS and time.monotonic() < save_by
            if batch.cursor is not None and not skip_save:
                save_by = time.monotonic() + SAVE_EVERY_S
                await asyncio.to_thread(save_cursor, self._database, name, batch.cursor)

        source = LiveSource(url, self._scope, self._silence_s, partial(self._stats.lost, f"source {name}"))
        async with aclosing(source.follow(saved_cursor)) as batches:
            async for batch in batches:
                newest[name] = batch.sent_at
                await self._stop.retry(partial(deliver, batch), self._stats)

    def _was_judged(self, uri: str) -> bool:
        case = Archive(self._database).case(uri)
        return bool(case and case.revision)
