"""The Kafka bus, on aiokafka, with each of its data-losing defaults turned off."""

import asyncio
import math
import ssl
import zlib
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from tenacity import retry, retry_if_exception_type, wait_fixed

from streams.bus import Partition, Position
from streams.bus.kafka.calls import close_client, translating_errors
from streams.bus.kafka.subscription import KafkaSubscription
from streams.bus.kafka.topics import create_topics
from streams.bus.oversized import shrink
from streams.errors import Misconfigured, Unavailable
from streams.topics import GROUPS, READERS, TOPICS, Message, Topic

LONGEST_BATCH_MS = 30 * 60 * 1000
BATCH_BYTES = 256 * 1024  # A larger record travels in a batch of its own.

TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)


@dataclass(frozen=True)
class Cluster:
    brokers: str
    prefix: str = ""
    tls: ssl.SSLContext | None = None
    sasl: str = "PLAIN"
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    session_s: float = 15

    @property
    def client_options(self) -> dict[str, Any]:
        return {
            "bootstrap_servers": self.brokers.split(","),
            "client_id": "skysieve",
            "security_protocol": ("SASL_" if self.user else "") + ("SSL" if self.tls else "PLAINTEXT"),
            "ssl_context": self.tls,
            "sasl_mechanism": self.sasl,
            "sasl_plain_username": self.user,
            "sasl_plain_password": self.password,
        }


class KafkaBus:
    erasable = frozenset[str]()

    def __init__(self, cluster: Cluster, *, read_only: bool = False) -> None:
        """Kafka refuses an idempotent producer to a user who may write nothing, so a reader starts none."""
        self.cluster, self._read_only = cluster, read_only
        self._partitions: dict[str, int] = {}
        self._clients = AsyncExitStack()
        self._refused_bytes: dict[str, int] = {}  # By topic, the smallest value that was too large.

    async def __aenter__(self) -> Self:
        options = self.cluster.client_options
        self._admin = AIOKafkaAdminClient(**options)
        self._observer = AIOKafkaConsumer(**options, fetch_max_wait_ms=1, max_partition_fetch_bytes=2**16)
        self._producer = self._new_producer()
        async with AsyncExitStack() as clients:
            for stop in (self._admin.close, self._observer.stop, lambda: self._producer.stop()):
                clients.push_async_callback(close_client, stop)
            async with translating_errors():
                try:
                    await self._admin.start()
                except errors.KafkaConnectionError as error:  # aiokafka does not pass the reason on.
                    doubt = "is down, or refused our TLS, user or password"
                    raise Unavailable(f"Kafka at {self.cluster.brokers} {doubt}") from error
                await create_topics(self._admin, self.cluster.prefix)
                await asyncio.gather(self._observer.start(), self._producer.start())
                for name in TOPICS:
                    partitions = await self._producer.partitions_for(self.cluster.prefix + name)
                    self._partitions[name] = len(partitions)
            self._clients = clients.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._clients.aclose()

    async def send(self, messages: Sequence[Message]) -> None:
        # Whole batches with CRC-32 placement, as librdkafka does: aiokafka's send() hashes each key
        # in pure Python and makes a future for each record.
        shares: dict[tuple[str, int], list[tuple[bytes, bytes]]] = defaultdict(list)
        for topic, key, value in messages:
            if value:  # Kafka cannot erase a key, so its messages stay until retention removes them.
                if len(value) >= self._refused_bytes.get(topic, math.inf):
                    value = shrink(Message(topic, key, value), BATCH_BYTES).value
                raw_key = key.encode()
                shares[topic, zlib.crc32(raw_key) % self._partitions[topic]].append((raw_key, value))
        async with translating_errors():
            sent = await asyncio.gather(*(self._send_to(*place, share) for place, share in shares.items()))
            if all(sent):
                return
            # A refused batch leaves a gap in the producer's sequence numbers, so it can send no more.
            await (producer := self._new_producer()).start()
            self._producer, spent = producer, self._producer
        await close_client(spent.stop)
        await self.send(messages)

    @asynccontextmanager
    async def subscribe(self, group: str | None, topics: Sequence[Topic]) -> AsyncIterator[KafkaSubscription]:
        session_ms = int(self.cluster.session_s * 1000)
        consumer = AIOKafkaConsumer(
            **self.cluster.client_options,
            group_id=group and self.cluster.prefix + group,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            # The ledger needs one member to get the same partition number of each topic.
            partition_assignment_strategy=(RangePartitionAssignor,),
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // 4),
            rebalance_timeout_ms=LONGEST_BATCH_MS,
            max_poll_interval_ms=LONGEST_BATCH_MS,
            fetch_max_wait_ms=100,
        )
        subscription = KafkaSubscription(self, group, consumer)
        consumer.subscribe([self.cluster.prefix + topic.name for topic in topics], listener=subscription)
        try:
            async with translating_errors(timeout_s=None):  # Joining waits for the other members' batches.
                await consumer.start()
            yield subscription
        finally:
            await close_client(consumer.stop)

    async def unread_ends(self, group: str | None, topic: Topic) -> dict[Partition, int]:
        (waiting,) = await self._uncommitted([(group, [topic])])
        return {Partition(topic.name, place.partition): offsets.stop for place, offsets in waiting.items()}

    async def lag(self, readers: Iterable[str] = READERS) -> dict[str, int]:
        waiting = await self._waiting([reader for reader in readers if reader in GROUPS])
        return {reader: sum(map(len, offsets.values())) for reader, offsets in waiting.items()}

    async def erasable_keys(self, topic: Topic, prefix: str) -> list[str]:
        return []

    async def oldest(self, readers: Iterable[str] = READERS) -> dict[str, float]:
        oldest = {}
        for reader, waiting in (await self._waiting(list(readers))).items():
            if waiting and (times := await self._first_times(waiting)):
                oldest[reader] = min(times)
        return oldest

    async def _waiting(self, readers: list[str]) -> dict[str, dict[TopicPartition, range]]:
        waiting = await self._uncommitted([(reader, GROUPS[reader]) for reader in readers])
        return dict(zip(readers, waiting, strict=True))

    async def _uncommitted(
        self, groups: Sequence[tuple[str | None, Sequence[Topic]]]
    ) -> list[dict[TopicPartition, range]]:
        """The uncommitted offsets of each group, for the partitions of its topics that have any."""
        partitions = self._partitions_of({topic for _, topics in groups for topic in topics})
        async with translating_errors():
            # Commits are read before ends, so that work moving between two topics is seen on one.
            commits = await asyncio.gather(*(self.positions(group) for group, _ in groups))
            starts = await self._observer.beginning_offsets(partitions)
            ends = await self._observer.end_offsets(partitions)
        return [
            {
                place: range(first, ends[place])
                for place in self._partitions_of(topics)
                if (first := max(starts[place], committed.get(place, Position(0)).offset)) < ends[place]
            }
            for (_, topics), committed in zip(groups, commits, strict=True)
        ]

    async def _first_times(self, waiting: dict[TopicPartition, range]) -> list[float]:
        self._observer.assign(list(waiting))
        for place, offsets in waiting.items():
            self._observer.seek(place, offsets.start)
        times = []
        async with translating_errors():
            for place in waiting:
                fetched = await self._observer.getmany(place, timeout_ms=1000, max_records=1)
                times += [record.timestamp / 1000 for record in fetched.get(place, ())]
        self._observer.unsubscribe()
        return times

    # A new cluster creates its group coordinator on the first request. Callers apply a time-out.
    @retry(retry=retry_if_exception_type(errors.GroupCoordinatorNotAvailableError), wait=wait_fixed(0.2))
    async def positions(self, group: str | None) -> dict[TopicPartition, Position]:
        if not group:
            return {}
        offsets = await self._admin.list_consumer_group_offsets(self.cluster.prefix + group)
        return {place: Position(offset, note or "") for place, (offset, note) in offsets.items()}

    def _partitions_of(self, topics: Iterable[Topic]) -> list[TopicPartition]:
        return [
            TopicPartition(self.cluster.prefix + topic.name, number)
            for topic in topics
            for number in range(self._partitions[topic.name])
        ]

    def _new_producer(self) -> AIOKafkaProducer:
        options = self.cluster.client_options
        return AIOKafkaProducer(**options, enable_idempotence=not self._read_only, max_batch_size=BATCH_BYTES)

    async def _send_to(self, topic: str, number: int, records: list[tuple[bytes, bytes]]) -> bool:
        """Return False if the broker refused a record for its size."""
        batches, largest = [self._producer.create_batch()], [0]
        for key, value in records:
            while batches[-1].append(key=key, value=value, timestamp=None) is None:
                batches.append(self._producer.create_batch())
                largest.append(0)
            largest[-1] = max(largest[-1], len(value))
        for batch, size in zip(batches, largest, strict=True):
            try:
                await (await self._producer.send_batch(batch, self.cluster.prefix + topic, partition=number))
            except TOO_LARGE:
                if size < BATCH_BYTES:
                    raise Misconfigured(
                        f"Kafka topic {topic}: raise max.message.bytes to 1 MB or more"
                    ) from None
                self._refused_bytes[topic] = min(size, self._refused_bytes.get(topic, size))
                return False
        return True
