"""One member of a Kafka consumer group. A rebalance waits for the batch that it is working on."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors

from streams.bus import Partition, Position, Record, Revoked
from streams.bus.kafka.calls import translating_errors

if TYPE_CHECKING:
    from streams.bus.kafka import KafkaBus

IDLE_S = 0.25
REVOKED = (errors.CommitFailedError, errors.IllegalStateError)


class KafkaSubscription(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, bus: "KafkaBus", group: str | None, consumer: AIOKafkaConsumer) -> None:
        self._bus, self._group, self._consumer = bus, group, consumer
        self._working = asyncio.Lock()
        self._positions: dict[TopicPartition, Position] | None = None
        self._gathered: list[Record] = []

    async def on_partitions_revoked(self, revoked: object) -> None:
        async with self._working:
            self._forget_assignment()

    def on_partitions_assigned(self, assigned: object) -> None:
        self._forget_assignment()

    @asynccontextmanager
    async def batch(self, size: int, wait_s: float) -> AsyncIterator[list[Record]]:
        # Gathering is outside the lock: getmany() waits for a rebalance, which waits for the lock.
        await self._gather(size, wait_s)
        async with self._working:
            records, self._gathered = self._gathered, []
            try:
                if records and self._positions is None:
                    async with translating_errors():
                        self._positions = await self._bus.positions(self._group)
                yield records
            finally:
                self._rewind(records)

    def position(self, partition: Partition) -> Position | None:
        return (self._positions or {}).get(self._to_kafka(partition))

    async def commit(self, positions: Mapping[Partition, Position]) -> None:
        places = {self._to_kafka(partition): position for partition, position in positions.items()}
        async with translating_errors():
            try:
                if self._group:
                    await self._consumer.commit(places)
            except REVOKED as error:
                raise Revoked from error
        self._positions = (self._positions or {}) | places

    async def _gather(self, size: int, wait_s: float) -> None:
        deadline, timeout_s = None, IDLE_S
        while len(self._gathered) < size and timeout_s > 0:
            # There is no time limit, because cancelling getmany() breaks aiokafka's poll check.
            async with translating_errors(timeout_s=None):
                fetched = await self._consumer.getmany(
                    timeout_ms=timeout_s * 1000, max_records=size - len(self._gathered)
                )
            for place, records in fetched.items():
                partition = Partition(place.topic.removeprefix(self._bus.cluster.prefix), place.partition)
                self._gathered += [
                    Record(
                        partition,
                        record.offset,
                        record.timestamp / 1000,
                        (record.key or b"").decode(errors="replace"),
                        record.value or b"",
                    )
                    for record in records
                ]
            deadline = deadline or time.monotonic() + wait_s
            timeout_s = deadline - time.monotonic() if self._gathered else 0

    def _rewind(self, records: list[Record]) -> None:
        """Seek back, so that the records that were not committed are delivered again."""
        first = {record.partition: record.offset for record in reversed(records)}
        for partition, last in {record.partition: record.offset for record in records}.items():
            if (committed := (self.position(partition) or Position(0)).offset) <= last:
                with suppress(errors.IllegalStateError):  # The partition has been revoked.
                    self._consumer.seek(self._to_kafka(partition), max(committed, first[partition]))

    def _forget_assignment(self) -> None:
        """Every rebalance sends the consumer back to the committed offsets."""
        self._gathered.clear()
        self._positions = None

    def _to_kafka(self, partition: Partition) -> TopicPartition:
        return TopicPartition(self._bus.cluster.prefix + partition.topic, partition.number)
