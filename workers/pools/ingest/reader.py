"""The ingest pool: puts sources on the bus. It reads no topic, so it does not use the worker loop."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Protocol

import structlog

from streams.bus import Bus
from streams.errors import Misconfigured
from streams.events import Account, DeadLetter, Delete, Lifecycle, Post
from streams.sources.endpoints import cursor_key, resolve_source
from streams.sources.files import Row, check_source, read_files
from streams.topics import BACKLOG, MEDIA, MEDIA_POOLS, NETWORK_READERS, READERS, Message, admit, first_topic
from workers.pools.backlog import deletes_for, media_window
from workers.pools.ingest.originals import hold_until_judged
from workers.pools.ingest.pacing import FilePacer
from workers.pools.ingest.rows import RowAdmitter, batches, build_admitter
from workers.pools.uploads import UPLOAD_ORIGIN
from workers.resources import Resources
from workers.runtime import metrics
from workers.runtime.shutdown import Stop
from workers.runtime.stats import PoolStats

log = structlog.get_logger()

ROWS_AT_ONCE = 256
WARN_EVERY_S = 30
MAX_BACKLOG = 20_000  # Per pool, on one machine. A cluster's backlog is what it scales on.


class UploadServer(Protocol):
    async def serve(self, bus: Bus, stop: Stop) -> None: ...


class Ingest:
    """It builds the pool's parts on first use, so that it can wait for a database that is down."""

    def __init__(
        self, resources: Resources, sources: Sequence[str], uploads: UploadServer | None = None
    ) -> None:
        """Raises `Misconfigured`, before any work is done, for a source that cannot be read."""
        if not sources and not uploads:
            raise Misconfigured("name at least one SOURCE, or take uploads with --uploads PORT")
        for source in sources:
            check_source(source)
        self._resources, self._uploads = resources, uploads
        self._urls = {cursor_key(url): url for source in sources if (url := resolve_source(source))}
        self._paths = [source for source in dict.fromkeys(sources) if not resolve_source(source)]
        self.revs: dict[str, str] = {}  # See `RowAdmitter.revs`.
        self.sent_media = False
        self.stats = PoolStats("ingest")
        self._newest = dict.fromkeys(self._urls, time.time())
        self._warn_at = 0.0

    @property
    def follows_network(self) -> bool:
        return bool(self._urls)

    @property
    def origins(self) -> list[str]:
        """The live sources. With any, `run` does not end by itself."""
        return [*self._urls, *([UPLOAD_ORIGIN] if self._uploads else [])]

    async def run(self, bus: Bus, stop: Stop) -> None:
        jobs = [self._read_network(bus, stop)] if self._urls else []
        if self._uploads:
            jobs.append(self._uploads.serve(bus, stop))
        if self.origins:
            jobs.append(self._keep_alive(stop))
        await stop.together(self._read_files(bus, stop), *jobs)

    async def _read_files(self, bus: Bus, stop: Stop) -> None:
        rows = read_files(*self._paths)
        while some := await asyncio.to_thread(lambda: list(islice(rows, ROWS_AT_ONCE))):
            for batch in batches(some):
                await stop.retry(partial(self._deliver_rows, batch, bus, stop), self.stats)
            if stop.requested:
                return

    async def _deliver_rows(self, rows: list[Row], bus: Bus, stop: Stop) -> None:
        on_kafka = bool(self._resources.settings.kafka)
        if rows[0].media and not on_kafka:
            while await self._pacer.must_wait(rows[0], await bus.lag()):
                self.stats.progress()
                if await stop.sleep(0.1):
                    return
        posts = await asyncio.to_thread(lambda: self._admitter.admit(rows))
        await self._send(bus, list(map(admit, posts)))
        if posts and posts[0].media:
            self.sent_media = True
            await asyncio.to_thread(hold_until_judged, self._resources.database, posts[0], on_kafka=on_kafka)
        await self._wait_for_room(bus, stop)

    @cached_property
    def _admitter(self) -> RowAdmitter:
        return build_admitter(self._resources, self.revs)

    @cached_property
    def _pacer(self) -> FilePacer:
        resources = self._resources
        stores = resources.database, resources.blobs
        return FilePacer(resources.settings, *stores, media_window(resources), live=bool(self.origins))

    async def _read_network(self, bus: Bus, stop: Stop) -> None:
        from workers.pools.ingest.network import NetworkReader  # A run on files needs no network library.

        async def send(events: Sequence[Post | Lifecycle | DeadLetter]) -> None:
            gone = [each for each in events if isinstance(each, Account) and not each.active]
            deletes = [delete for account in gone for delete in await deletes_for(bus, account)]
            await self._send(bus, list(_from_network([*deletes, *events])))
            await self._wait_for_room(bus, stop)

        settings, resources = self._resources.settings, self._resources
        if database := await stop.retry(partial(asyncio.to_thread, lambda: resources.database), self.stats):
            await NetworkReader(settings, database, send, self.stats, stop).run(
                self._urls.values(), self._newest
            )

    async def _keep_alive(self, stop: Stop) -> None:
        """Keep the liveness probe green while a source is quiet, and report each source's delay."""
        self.stats.progress()
        while not await stop.sleep(1):
            self.stats.progress(ready=self.stats.ready)
            delays = {name: time.time() - sent_at for name, sent_at in self._newest.items()}
            self.stats.delay_s = max(delays.values(), default=None)
            for name, delay_s in delays.items():
                metrics.SOURCE_DELAY.labels(name).set(delay_s)

    async def _send(self, bus: Bus, messages: Sequence[Message]) -> None:
        started = time.monotonic()
        await bus.send(messages)
        events = [message for message in messages if message.value]
        self.stats.batch(len(events), events, time.monotonic() - started)

    async def _wait_for_room(self, bus: Bus, stop: Stop) -> None:
        if self._resources.settings.kafka:
            return
        while (full := await self._overfull(bus)) and not await stop.sleep(0.2):
            self.stats.progress()
            if self._urls and time.monotonic() > self._warn_at:
                self._warn_at = time.monotonic() + WARN_EVERY_S
                remedy = "narrow the scope (sample, langs, members), `skysieve shed audits rag`, or add cores"
                log.warning("reading slowly: this machine cannot keep up", slowest=full, remedy=remedy)

    async def _overfull(self, bus: Bus) -> list[str]:
        """Media never pauses a source, whose text and deletes come in the same stream."""
        lag = await bus.lag(READERS.keys() - {*MEDIA_POOLS, *NETWORK_READERS})
        return sorted(pool for pool, waiting in lag.items() if waiting > MAX_BACKLOG)


def _from_network(events: Sequence[Post | Lifecycle | DeadLetter]) -> Iterator[Message]:
    """A post may wait in the backlog for hours, so its delete erases it there. The ledger cannot do that,
    since by then a later post may have the same URI."""
    for event in events:
        if isinstance(event, Delete) and event.sampled:
            yield BACKLOG.erasure(event.uri)
        yield BACKLOG.message(event) if first_topic(event) is MEDIA else admit(event)
