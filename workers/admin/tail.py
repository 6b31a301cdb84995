"""Following a public topic. A record is committed only after it is written, so a restart misses none."""

import asyncio
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import structlog

from streams.bus import Bus, Partition, Position, Record, Revoked, Subscription
from streams.errors import Misconfigured
from streams.topics import JUSTIFICATIONS, LABELS, TRENDS
from workers.runtime.shutdown import Stop

log = structlog.get_logger()

OUTPUTS = {topic.name: topic for topic in (LABELS, JUSTIFICATIONS, TRENDS)}
GROUP_PREFIX = "tail-"
BATCH = 1000


class Tail:
    def __init__(self, topic: str, name: str | None, write: Callable[[Sequence[bytes]], None]) -> None:
        if topic not in OUTPUTS:
            raise Misconfigured(f"there is no topic {topic!r} to follow; choose from {', '.join(OUTPUTS)}")
        if name is not None and not re.fullmatch(r"[\w.-]{1,100}", name, re.ASCII):
            raise Misconfigured("a name has 1 to 100 letters, digits, dots, dashes or underscores")
        self._topic, self._write = OUTPUTS[topic], write
        # The topic is part of the group, so that one name can follow several topics at the same time.
        self._group = name and f"{GROUP_PREFIX}{topic}-{name}"
        self._written: dict[Partition, int] = {}  # The offset after the last record that was written.

    async def run(self, bus: Bus, stop: Stop, *, until_end: bool) -> None:
        """Follow until stopped or, with `until_end`, past what the topic holds now."""
        ends = await bus.unread_ends(self._group, self._topic) if until_end else {}
        async with bus.subscribe(self._group, [self._topic]) as subscription:
            while not stop.requested and (ends or not until_end):
                if not await stop.retry(lambda: self._step(bus, subscription)) and until_end:
                    # The last records may have been erased since, or read under the same name elsewhere.
                    unread = await bus.unread_ends(self._group, self._topic)
                    ends = {part: min(end, unread.get(part, 0)) for part, end in ends.items()}
                ends = {part: end for part, end in ends.items() if end > self._written.get(part, 0)}

    async def _step(self, bus: Bus, subscription: Subscription) -> bool:
        """Write one batch, and tell whether there was any."""
        async with subscription.batch(BATCH, 0) as records:
            if not records:
                return False
            if self._topic.name not in bus.erasable and (lost := _expired(subscription, records)):
                log.warning("events expired before they were read", topic=self._topic.name, events=lost)
            await asyncio.to_thread(self._write, [record.value for record in records])
            ends = {record.partition: record.offset + 1 for record in records}
            self._written |= ends
            with suppress(Revoked):
                await subscription.commit({partition: Position(end) for partition, end in ends.items()})
            return True


def _expired(subscription: Subscription, records: list[Record]) -> int:
    starts = {record.partition: record.offset for record in reversed(records)}
    return sum(start - last.offset for part, start in starts.items() if (last := subscription.position(part)))
