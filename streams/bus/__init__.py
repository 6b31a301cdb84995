"""The interface of both buses: Kafka, and the embedded log for one machine."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from streams.topics import READERS, Message, Topic


class Partition(NamedTuple):
    topic: str
    number: int


class Record(NamedTuple):
    partition: Partition
    offset: int
    time: float  # When it was sent, in Unix seconds.
    key: str
    value: bytes


class Position(NamedTuple):
    """The next offset to read, and the commit's metadata, which the partition's next reader can see."""

    offset: int
    note: str = ""


class Revoked(Exception):
    """The partitions went to another replica, which will redo whatever was not committed."""


class Subscription(Protocol):
    def batch(self, size: int, wait_s: float) -> AbstractAsyncContextManager[list[Record]]:
        """Fetch up to `size` records, waiting `wait_s` for more once there is one.

        The list is empty if nothing arrives in a fraction of a second. A rebalance waits for the block to
        end. Records that are not committed by then are delivered again.
        """
        ...

    def position(self, partition: Partition) -> Position | None:
        """The last commit, by this replica or an earlier one, on a partition of the current batch."""
        ...

    async def commit(self, positions: Mapping[Partition, Position]) -> None:
        """Save progress durably. May raise `Revoked`."""
        ...


class Bus(Protocol):
    """Any call may raise `Unavailable`. Messages with one key on one topic keep their order."""

    erasable: frozenset[str]  # The topics in whose offsets erasures leave gaps.

    async def send(self, messages: Sequence[Message]) -> None:
        """Return once all the messages are durable. After an exception, some of them may have been sent."""
        ...

    def subscribe(
        self, group: str | None, topics: Sequence[Topic]
    ) -> AbstractAsyncContextManager[Subscription]:
        """Share the topics with the group's other members. A new group starts at the oldest record.

        Without a group, the subscriber gets every record, and its commits are kept only in memory.
        """
        ...

    async def erasable_keys(self, topic: Topic, prefix: str) -> list[str]:
        """The keys with this prefix whose messages an erasure would delete."""
        ...

    async def unread_ends(self, group: str | None, topic: Topic) -> dict[Partition, int]:
        """The offset after the last record of each partition that the group has not read to its end."""
        ...

    async def lag(self, readers: Iterable[str] = READERS) -> dict[str, int]:
        """Count the uncommitted records of each of these readers that the topic table names.

        All zeros means that no work is left or under way, since outputs precede commits.
        """
        ...

    async def oldest(self, readers: Iterable[str] = READERS) -> dict[str, float]:
        """When the oldest uncommitted record was sent, for each of these readers that has one."""
        ...
