"""The embedded bus: a durable log in one SQLite file, with one partition per topic."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from filelock import FileLock, Timeout

from streams.bus import Partition, Position, Record
from streams.bus.embedded import queries
from streams.bus.embedded.cache import RecordCache, size_of
from streams.storage.sqlite import compact, connect, translating_errors
from streams.times import poll_interval_s
from streams.topics import BACKLOG, GROUPS, JUSTIFICATIONS, READERS, TOPICS, TRENDS, Message, Topic

T = TypeVar("T")

MAINTAIN_EVERY_S = 60
MAX_BATCH_BYTES = 32 * 1024 * 1024


class EmbeddedBus:
    erasable = frozenset({BACKLOG.name, JUSTIFICATIONS.name, TRENDS.name})

    def __init__(self, folder: Path) -> None:
        self.file = folder / "bus.sqlite"
        self.readers: set[EmbeddedSubscription] = set()
        self._thread = ThreadPoolExecutor(1, "bus")
        self._maintained_at = 0.0

    async def __aenter__(self) -> Self:
        with translating_errors(self.file):
            self._db = connect(self.file, writer=True)
        await self.write(queries.create)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._thread.shutdown()
        self._db.close()

    async def send(self, messages: Sequence[Message]) -> None:
        await self.maintain()
        if messages:
            added = await self.write(queries.append, messages)
            for reader in self.readers:
                reader.notify(added)

    @asynccontextmanager
    async def subscribe(
        self, group: str | None, topics: Sequence[Topic]
    ) -> AsyncIterator["EmbeddedSubscription"]:
        subscription = EmbeddedSubscription(self, group, [topic.name for topic in topics])
        self.readers.add(subscription)
        try:
            yield subscription
        finally:
            self.readers.remove(subscription)
            subscription.lock.release()

    async def unread_ends(self, group: str | None, topic: Topic) -> dict[Partition, int]:
        end = await self.read(queries.unread_end, group, topic.name)
        return {Partition(topic.name, 0): end} if end else {}

    async def lag(self, readers: Iterable[str] = READERS) -> dict[str, int]:
        waiting = await self.read(queries.waiting)
        return {reader: sum(count for count, _ in waiting[reader]) for reader in readers if reader in GROUPS}

    async def erasable_keys(self, topic: Topic, prefix: str) -> list[str]:
        return await self.read(queries.keys, topic.name, prefix)

    async def oldest(self, readers: Iterable[str] = READERS) -> dict[str, float]:
        waiting = await self.read(queries.waiting)
        return {reader: min(sent for _, sent in waiting[reader]) for reader in readers if waiting[reader]}

    async def maintain(self) -> None:
        """Once a minute, apply retention and remove what is left of deleted records from the disk."""
        if abs(time.time() - self._maintained_at) > MAINTAIN_EVERY_S:
            self._maintained_at = time.time()
            await self.write(queries.expire)
            await asyncio.get_running_loop().run_in_executor(self._thread, compact, self.file)

    async def read(self, query: Callable[..., T], *arguments: Any) -> T:
        return await self._transact("BEGIN", query, arguments)

    async def write(self, change: Callable[..., T], *arguments: Any, synced: bool = True) -> T:
        """A write that is not `synced` survives a crash, but not a power cut before the next synced one."""
        begin = f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}; BEGIN IMMEDIATE"
        return await self._transact(begin, change, arguments)

    async def _transact(self, begin: str, work: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        def transaction() -> T:
            with translating_errors(self.file), self._db:
                self._db.executescript(begin)
                return work(self._db, *arguments)

        return await asyncio.get_running_loop().run_in_executor(self._thread, transaction)


class EmbeddedSubscription:
    """Only the member of a group that holds the file lock reads. The others wait to take over."""

    def __init__(self, bus: EmbeddedBus, group: str | None, topics: list[str]) -> None:
        self.lock = FileLock(bus.file.with_name(f"reader-{group}.lock"))
        self._bus, self._group, self._topics = bus, group, topics
        self._positions: dict[str, Position] | None = None if group else {}
        self._arrived, self._busy_at = asyncio.Event(), time.monotonic()
        # A cached record could outlive its erasure or its expiry, so only work that has neither is cached.
        self._caches = {
            topic: RecordCache() for topic in topics if not (TOPICS[topic].public or topic in bus.erasable)
        }

    def notify(self, added: Mapping[str, list[Record]]) -> None:
        """Called with the records that this process has just stored."""
        for topic in added.keys() & self._topics:
            self._arrived.set()
            if topic in self._caches and self._positions is not None:
                self._caches[topic].add(added[topic])

    @asynccontextmanager
    async def batch(self, size: int, wait_s: float) -> AsyncIterator[list[Record]]:
        await self._bus.maintain()
        if not (records := await self._fetch(size)):
            # Only other processes' messages need polling. A send wakes this process's readers at once.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._arrived.wait(), poll_interval_s(self._busy_at))
                records = await self._fetch(size)
        if 0 < len(records) < size and wait_s:
            await asyncio.sleep(wait_s)
            records = await self._fetch(size, after=records)
        if records:
            self._busy_at = time.monotonic()
        yield records

    def position(self, partition: Partition) -> Position | None:
        return (self._positions or {}).get(partition.topic)

    async def commit(self, positions: Mapping[Partition, Position]) -> None:
        by_topic = {partition.topic: position for partition, position in positions.items()}
        if self._group:  # If a power cut loses the commit, the work is only done again.
            await self._bus.write(queries.commit, self._group, by_topic, synced=False)
        self._positions = (self._positions or {}) | by_topic
        for topic in by_topic.keys() & self._caches.keys():
            self._caches[topic].drop_before(by_topic[topic].offset)

    async def _fetch(self, size: int, after: Sequence[Record] = ()) -> list[Record]:
        """Add to the records `after` until there are `size` in all, or no more."""
        self._arrived.clear()
        if self._positions is None:
            try:
                self.lock.acquire(blocking=False)
            except Timeout:
                return []
            self._positions = await self._bus.read(queries.positions, self._group)
        self._topics.append(self._topics.pop(0))  # Rotate, so that a busy topic cannot starve the others.
        starts = {topic: self._positions.get(topic, Position(0)).offset for topic in self._topics}
        starts |= {record.partition.topic: record.offset + 1 for record in after}
        records = list(after)
        for topic, start in starts.items():
            count, room = size - len(records), MAX_BATCH_BYTES - size_of(records)
            if count > 0 and room > 0:
                cached = self._caches[topic].get(start, count) if topic in self._caches else []
                records += cached or await self._bus.read(queries.records, topic, start, count, room)
        return records
