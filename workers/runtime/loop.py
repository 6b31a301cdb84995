"""The one loop. It alone owns batching, retries, dead letters, crashes and shutdown.

A batch is processed off the event loop, its outputs are acknowledged, and only then is it committed.
"""

import asyncio
import errno
import gc
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import structlog

from streams.bus import Bus, Partition, Position, Record, Revoked, Subscription
from streams.errors import Misconfigured, Unavailable
from streams.topics import JUSTIFICATIONS, READERS, TOPICS, Message, Topic
from workers.admin.dlq import give_up
from workers.pools import MEDIA_POOLS, pool_class
from workers.runtime.pool import Pool
from workers.runtime.resources import Resources
from workers.runtime.shutdown import Stop
from workers.runtime.stats import PoolStats

T = TypeVar("T")
log = structlog.get_logger()

CRASHES_TOGETHER = 2  # Most deaths are no fault of the events, and a large batch is slow to do singly.
CRASHES_ALONE = 3
TIDY_EVERY_S = 60
YOUNG_OBJECTS = 50_000  # Before the collector runs. At Python's 700, every batch is searched many times over.
SWITCH_S = 0.0003  # A pool waits this long for the interpreter after every call to its database.
OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_BUILDING = threading.Lock()  # Model libraries break when two threads import them at once.


class CrashMarker(NamedTuple):
    """What was being processed, noted with a partition's offset so that it outlives a crash.

    A finished batch clears its note. So whoever finds one knows that the records before `until` may
    have killed the process, that they were tried `together` so many times, and the first of them alone
    `tries` times.
    """

    until: int = 0
    tries: int = 0
    together: int = CRASHES_TOGETHER

    @property
    def note(self) -> str:
        return f"{self.until} {self.tries} {self.together}"

    def deaths_of(self, offset: int) -> int:
        return self.together if offset < self.until else 0

    @classmethod
    def of(cls, subscription: Subscription, partition: Partition) -> "CrashMarker":
        position = subscription.position(partition)
        return cls(*map(int, position.note.split())) if position else cls()


class Worker:
    def __init__(
        self,
        name: str,
        resources: Resources,
        bus: Bus,
        stop: Stop,
        *,
        isolation_lock: asyncio.Lock | None = None,
        build: Callable[[Resources], Pool] | None = None,
        observe: Callable[[Sequence[Message]], None] = lambda outputs: None,
        topics: Sequence[Topic] = (),
    ) -> None:
        """Workers in one process share `isolation_lock`, so that one crash is blamed on one event."""
        self.name, self.stats = name, PoolStats(name)
        self._resources, self._bus, self._stop, self._observe = resources, bus, stop, observe
        self._topics = topics or READERS[name]
        self._isolation_lock = isolation_lock or asyncio.Lock()
        self._build = build or (lambda resources: pool_class(name)(resources))
        self._thread = ThreadPoolExecutor(1, name, _give_way if name in MEDIA_POOLS else None)
        self._pool: Pool | None = None
        self._tidied_at = -math.inf

    async def run(self, *, lazy: bool = False) -> None:
        """Work until stopped. Models load before joining the group or, if `lazy`, with the first event."""
        gc.set_threshold(YOUNG_OBJECTS)
        sys.setswitchinterval(SWITCH_S)
        try:
            if not lazy:
                await self._stop.persist(self._load, self.stats)
            await self._stop.persist(self._consume, self.stats)
        finally:
            if self._pool:
                await self._off_loop(self._pool.close)
            self._thread.shutdown()

    async def _load(self) -> None:
        def build() -> Pool:
            with _BUILDING:
                return self._build(self._resources)

        self._pool = await self._off_loop(build)

    async def _consume(self) -> None:
        async with self._bus.subscribe(self.name, self._topics) as subscription:
            log.info("ready", pool=self.name)
            while not self._stop.requested:
                await self._stop.persist(lambda: self._step(subscription), self.stats)
                self.stats.progress()

    async def _step(self, subscription: Subscription) -> None:
        if not (pool := self._pool):
            async with subscription.batch(1, 0) as records:
                needed = bool(records)
            if needed:
                await self._load()
            return
        if await self._off_loop(lambda: self._resources.policy.version) != pool.policy.version:
            log.info("another policy is in force", pool=self.name)
            self._pool = None  # It is built again for the next event, once its models have made room.
            await self._off_loop(pool.close)
            return
        if time.monotonic() > self._tidied_at + TIDY_EVERY_S:
            self._tidied_at = time.monotonic()
            await self._off_loop(pool.maintain)
        if self.name in MEDIA_POOLS and "media" in await self._off_loop(self._resources.shedding.loads):
            async with subscription.batch(1, 0):  # A member that stops polling loses its place.
                pass
            await self._stop.sleep(1)
            return
        with suppress(Revoked):
            async with subscription.batch(pool.batch_size, pool.wait_s) as records:
                if records and not await self._stop.sleep(_delay_left_s(records)):
                    await self._work(pool, subscription, records)

    async def _work(self, pool: Pool, subscription: Subscription, records: list[Record]) -> None:
        starts = {record.partition: Position(record.offset) for record in reversed(records)}
        self._notice_losses(subscription, starts)
        ends = {record.partition: record.offset + 1 for record in records}
        flights = {partition: CrashMarker.of(subscription, partition) for partition in ends}
        if suspects := [r for r in records if flights[r.partition].deaths_of(r.offset) >= CRASHES_TOGETHER]:
            for record in suspects:
                async with self._isolation_lock:
                    if not self._stop.requested:
                        await self._try_alone(pool, subscription, record)
            return
        noted = {
            partition: Position(
                at, CrashMarker(ends[partition], 0, flights[partition].deaths_of(at) + 1).note
            )
            for partition, (at, _) in starts.items()
        }
        await self._fly(pool, subscription, records, starts, noted)
        await subscription.commit({partition: Position(end) for partition, end in ends.items()})

    def _notice_losses(self, subscription: Subscription, starts: dict[Partition, Position]) -> None:
        for partition, start in starts.items():
            position = subscription.position(partition)
            # Erasures leave gaps in the justifications.
            if position and start.offset > position.offset and partition.topic != JUSTIFICATIONS.name:
                self.stats.lost(f"topic {partition.topic}", start.offset - position.offset)

    async def _try_alone(self, pool: Pool, subscription: Subscription, record: Record) -> None:
        partition, flight = record.partition, CrashMarker.of(subscription, record.partition)
        if flight.tries >= CRASHES_ALONE:
            await self._give_up(pool, record, "ProcessDied", f"alone, {flight.tries} times")
        else:
            before = {partition: Position(record.offset, flight.note)}
            noted = {partition: Position(record.offset, CrashMarker(flight.until, flight.tries + 1).note)}
            await self._fly(pool, subscription, [record], before, noted)
        await subscription.commit({partition: Position(record.offset + 1, CrashMarker(flight.until).note)})

    async def _fly(
        self,
        pool: Pool,
        subscription: Subscription,
        records: list[Record],
        before: dict[Partition, Position],
        noted: dict[Partition, Position],
    ) -> None:
        """Deliver the records under a note, which is taken back if the failure is not theirs."""
        await subscription.commit(noted)
        try:
            await self._deliver(pool, records)
        except (Unavailable, Misconfigured):
            await subscription.commit(before)
            raise

    async def _deliver(self, pool: Pool, records: list[Record]) -> None:
        """Process and send. A batch that raises is halved until the event at fault stands alone."""
        started = time.monotonic()
        try:
            outputs = await self._off_loop(_process, pool, records)
        except (Unavailable, Misconfigured):
            raise
        except Exception as error:
            if len(records) == 1:
                await self._give_up(pool, records[0], type(error).__name__, str(error))
            else:
                await self._deliver(pool, records[: len(records) // 2])
                await self._deliver(pool, records[len(records) // 2 :])
        else:
            await self._bus.send(outputs)
            await self._off_loop(pool.delivered)
            self.stats.batch(len(records), outputs, time.monotonic() - started)
            self._observe(outputs)

    async def _give_up(self, pool: Pool, record: Record, error: str, detail: str) -> None:
        # The detail may quote the post, so it goes in the dead letter only.
        log.error("dead letter", pool=self.name, topic=record.partition.topic, key=record.key, error=error)
        await self._bus.send(give_up(self.name, record, error, detail, pool.policy.version))

    async def _off_loop(self, call: Callable[..., T], *arguments: Any) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, call, *arguments)
        except OSError as error:
            if error.errno in OUT_OF_ROOM:
                raise Unavailable(f"this machine: {error.strerror}") from error
            raise


def _give_way() -> None:
    """Text never waits behind media. On Linux this is the thread's priority, and that of all it starts."""
    if sys.platform == "linux":
        os.nice(10)


def _process(pool: Pool, records: list[Record]) -> list[Message]:
    return pool.process([TOPICS[record.partition.topic].decode(record.value) for record in records])


def _delay_left_s(records: list[Record]) -> float:
    delay_s = TOPICS[records[-1].partition.topic].delay_s
    return min(delay_s, records[-1].time + delay_s - time.time())
