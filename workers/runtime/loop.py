"""The one worker loop. It alone owns batching, retries, dead letters, crashes and shutdown.

A batch is processed off the event loop, its outputs are acknowledged, and only then is it committed.
"""

import asyncio
import errno
import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import structlog

from streams.bus import Bus, Partition, Position, Record, Revoked, Subscription
from streams.errors import Misconfigured, Unavailable
from streams.topics import GROUPS, MEDIA_POOLS, TOPICS, Message, Routed
from workers.registry.snapshot import Snapshot
from workers.runtime.failures import Failure, FailureRate, give_up
from workers.runtime.shutdown import Stop
from workers.runtime.stage import BUILDING, Stage
from workers.runtime.stats import PoolStats

T = TypeVar("T")
Positions = dict[Partition, Position]
log = structlog.get_logger()

CRASHES_TOGETHER = 2  # Most crashes are no fault of the events, so a batch is retried whole first.
CRASHES_ALONE = 3
MAINTAIN_EVERY_S = 60
FLUSH_EVERY_S = 0.05  # While a stage is still working, what it has yielded is sent this often.
HELD_BACK_S = 0.25
GIL_SWITCH_S = 0.0003  # A stage waits this long for the GIL after every call to its database.
OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class CrashMarker(NamedTuple):
    """Committed with a partition's offset before a batch runs, and cleared when the batch ends.

    A worker that finds one knows that the records before `until` may have killed the process. They were
    tried `together` times as a batch, and the first of them `tries` times alone.
    """

    until: int = 0
    tries: int = 0
    together: int = CRASHES_TOGETHER

    def at(self, offset: int) -> Position:
        return Position(offset, f"{self.until} {self.tries} {self.together}")

    def crashes_of(self, offset: int) -> int:
        return self.together if offset < self.until else 0

    @classmethod
    def of(cls, subscription: Subscription, partition: Partition) -> "CrashMarker":
        position = subscription.position(partition)
        return cls(*map(int, position.note.split())) if position else cls()


class Worker:
    _stage: Stage[Any]
    _now: Snapshot

    def __init__(
        self,
        name: str,
        build: Callable[[], Stage[Any]],
        snapshot: Callable[[], Snapshot],
        bus: Bus,
        stop: Stop,
        *,
        isolation_lock: asyncio.Lock | None = None,
        observe: Callable[[Sequence[Message]], None] = lambda outputs: None,
        linger: bool = True,
    ) -> None:
        """Workers in one process share `isolation_lock`, so that a crash is blamed on only one event.

        Without `linger`, a worker takes the events that are there, and never waits to fill a batch.
        """
        self.name, self.stats = name, PoolStats(name)
        self._build, self._snapshot = build, snapshot
        self._bus, self._stop, self._observe = bus, stop, observe
        self._linger = linger
        self._isolation_lock = isolation_lock or asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, name, lower_priority if name in MEDIA_POOLS else None)
        self._failure_rate = FailureRate()
        self._built, self._maintained_at = False, -math.inf

    async def run(self, *, lazy: bool = False) -> None:
        """Work until stopped. Models load before joining the group or, if `lazy`, with the first event."""
        sys.setswitchinterval(GIL_SWITCH_S)
        try:
            if not lazy:
                await self._stop.retry(lambda: self._off_loop(self._load), self.stats)
            await self._stop.retry(self._consume, self.stats)
        finally:
            if self._built:
                await self._off_loop(self._stage.close)
            self._thread.shutdown()

    def _load(self) -> None:
        """Take the latest snapshot, and have the stage and its models ready for it."""
        self._now = self._snapshot()
        if self._built:
            self._stage.load(self._now)
            return
        with BUILDING:
            self._stage, self._built = self._build(), True
            self._stage.load(self._now)

    async def _consume(self) -> None:
        async with self._bus.subscribe(self.name, GROUPS[self.name]) as subscription:
            log.info("ready", pool=self.name)
            while not self._stop.requested:
                await self._stop.retry(lambda: self._step(subscription), self.stats)
                self.stats.progress()

    async def _step(self, subscription: Subscription) -> None:
        if not self._built:
            if await _peek(subscription):
                await self._off_loop(self._load)
            return
        if time.monotonic() > self._maintained_at + MAINTAIN_EVERY_S:
            self._maintained_at = time.monotonic()
            await self._off_loop(self._stage.maintain)
            if outputs := await self._off_loop(self._stage.on_timer):
                await self._bus.send(outputs)
                self._observe(outputs)
                await self._off_loop(self._stage.delivered)
        wait_s = self._stage.wait_s if self._linger else 0
        with suppress(Revoked):
            async with subscription.batch(self._stage.batch_size, wait_s) as records:
                if not records or await self._stop.sleep(_delay_left_s(records)):
                    return
                await self._off_loop(self._load)
                if self.name in MEDIA_POOLS and "media" in self._now.shed:
                    records = []
                elif watched := self._stage.watches:
                    records = records[: self._stage.quota(await self._bus.lag(watched), self._now)]
                if records:
                    await self._work(subscription, records)
                else:
                    await self._stop.sleep(HELD_BACK_S)  # Records that are not committed come again.

    async def _work(self, subscription: Subscription, records: list[Record]) -> None:
        starts = {record.partition: Position(record.offset) for record in reversed(records)}
        self._count_losses(subscription, starts)
        ends = {record.partition: record.offset + 1 for record in records}
        found = {partition: CrashMarker.of(subscription, partition) for partition in ends}
        if suspects := [r for r in records if found[r.partition].crashes_of(r.offset) >= CRASHES_TOGETHER]:
            for record in suspects:
                async with self._isolation_lock:
                    if not self._stop.requested:
                        await self._try_alone(subscription, record)
            return
        marked = {
            partition: CrashMarker(ends[partition], 0, found[partition].crashes_of(start) + 1).at(start)
            for partition, (start, _) in starts.items()
        }
        await self._attempt(subscription, records, starts, marked)
        await subscription.commit({partition: Position(end) for partition, end in ends.items()})

    def _count_losses(self, subscription: Subscription, starts: Positions) -> None:
        """A gap in the offsets means that events expired unread, except where erasures leave gaps."""
        for partition, start in starts.items():
            position = subscription.position(partition)
            if position and start.offset > position.offset and partition.topic not in self._bus.erasable:
                self.stats.lost(f"topic {partition.topic}", start.offset - position.offset)

    async def _try_alone(self, subscription: Subscription, record: Record) -> None:
        partition, marker = record.partition, CrashMarker.of(subscription, record.partition)
        if marker.tries >= CRASHES_ALONE:
            await self._give_up([Failure(record, "ProcessDied", f"alone, {marker.tries} times")])
        else:
            marked = CrashMarker(marker.until, marker.tries + 1).at(record.offset)
            await self._attempt(
                subscription, [record], {partition: marker.at(record.offset)}, {partition: marked}
            )
        await subscription.commit({partition: CrashMarker(marker.until).at(record.offset + 1)})

    async def _attempt(
        self, subscription: Subscription, records: list[Record], before: Positions, marked: Positions
    ) -> None:
        """Deliver the records under a crash marker, which is removed if a failure is not their fault."""
        await subscription.commit(marked)
        try:
            failures = await self._deliver(records)
            self._failure_rate.check(len(records), failures)
            await self._give_up(failures)
        except (Unavailable, Misconfigured):
            await subscription.commit(before)
            raise

    async def _deliver(self, records: list[Record]) -> list[Failure]:
        """Process and send. A batch that raises is halved until each event at fault stands alone."""
        started, sent = time.monotonic(), 0
        outputs: list[Message] = []
        job = asyncio.create_task(self._off_loop(self._process, records, outputs))
        try:
            while not (await asyncio.wait([job], timeout=FLUSH_EVERY_S))[0]:
                if early := outputs[sent:]:
                    await self._bus.send(early)
                    sent += len(early)
        finally:
            error = await job
        if error and len(records) == 1:
            return [Failure(records[0], type(error).__name__, str(error))]
        if error:
            half = len(records) // 2
            return await self._deliver(records[:half]) + await self._deliver(records[half:])
        await self._bus.send(outputs[sent:])
        self._observe(outputs)  # First, so that a crash here repeats outputs and loses none.
        await self._off_loop(self._stage.delivered)
        self.stats.batch(len(records), outputs, time.monotonic() - started)
        return []

    def _process(self, records: list[Record], outputs: list[Message]) -> Exception | None:
        """Append outputs as the stage yields them. Give the error, if an event may have caused it."""
        try:
            events = [TOPICS[record.partition.topic].decode(record.value) for record in records]
            for output in self._stage(events, self._now):
                outputs.append(output.encode() if isinstance(output, Routed) else output)
        except Exception as error:
            if isinstance(error, Unavailable | Misconfigured) or _is_out_of_room(error):
                raise
            return error
        return None

    async def _give_up(self, failures: Sequence[Failure]) -> None:
        for record, error, _ in failures:  # The detail may quote the post, so it is never logged.
            log.error(
                "dead letter", pool=self.name, topic=record.partition.topic, key=record.key, error=error
            )
        if failures:
            version = self._now.policy.version
            await self._bus.send(
                [each for failure in failures for each in give_up(self.name, failure, version)]
            )

    async def _off_loop(self, call: Callable[..., T], *arguments: Any) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, call, *arguments)
        except OSError as error:
            if _is_out_of_room(error):
                raise Unavailable(f"this machine: {error.strerror}") from error
            raise


async def _peek(subscription: Subscription) -> bool:
    async with subscription.batch(1, 0) as records:
        return bool(records)


def _is_out_of_room(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in OUT_OF_ROOM


def lower_priority() -> None:
    """Text must not wait for media. On Linux this applies to the thread and to all that it starts."""
    if sys.platform == "linux":
        os.nice(10)


def _delay_left_s(records: list[Record]) -> float:
    delay_s = TOPICS[records[-1].partition.topic].delay_s
    return min(delay_s, records[-1].time + delay_s - time.time())
