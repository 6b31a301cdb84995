"""The embedded bus: a durable log in one SQLite file, with one partition per topic."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import orjson
from filelock import FileLock, Timeout

from streams.bus import IDLE_S, Partition, Position, Record
from streams.storage.compression import compress, decompress
from streams.storage.sqlite import ROWS_AT_ONCE, compact, connect, translating_errors
from streams.times import DAY_S
from streams.topics import BACKLOG, GROUPS, JUSTIFICATIONS, READERS, TOPICS, TRENDS, Message, Topic

T = TypeVar("T")

POLL_S = 0.1  # Only other processes' messages need polling. A send wakes this process's readers at once.
MAINTAIN_EVERY_S = 60
MAX_BATCH_BYTES = 32 * 1024 * 1024

SCHEMA = (
    "CREATE TABLE IF NOT EXISTS log (topic TEXT, offset INTEGER, time REAL, key TEXT, value BLOB,"
    " PRIMARY KEY (topic, offset))",
    "CREATE INDEX IF NOT EXISTS erasable ON log (key) WHERE topic = 'justifications'",
    "CREATE INDEX IF NOT EXISTS erasable_trends ON log (key) WHERE topic = 'trends'",
    "CREATE INDEX IF NOT EXISTS erasable_backlog ON log (key) WHERE topic = 'backlog'",
    "CREATE TABLE IF NOT EXISTS heads (topic TEXT PRIMARY KEY, offset INTEGER)",
    "CREATE TABLE IF NOT EXISTS positions (reader TEXT, topic TEXT, offset INTEGER, note TEXT,"
    " PRIMARY KEY (reader, topic))",
)

# Returns the records as one JSON row, because sqlite3 releases the GIL for each row and regaining it is slow.
FETCH = (
    "SELECT json_group_array(json_array(offset, time, key, hex(value))) FROM log JOIN"
    " (SELECT id, sum(bytes) OVER (ORDER BY place) - bytes AS earlier FROM"
    "  (SELECT rowid AS id, offset AS place, length(value) AS bytes FROM log"
    "   WHERE topic = ? AND offset >= ? ORDER BY offset LIMIT ?))"
    " ON log.rowid = id WHERE earlier < ?"
)


class EmbeddedBus:
    erasable = frozenset({BACKLOG.name, JUSTIFICATIONS.name, TRENDS.name})

    def __init__(self, folder: Path) -> None:
        self.file = folder / "bus.sqlite"
        self.readers: set[EmbeddedSubscription] = set()
        self._thread = ThreadPoolExecutor(1, "bus")
        self._maintained_at = 0.0

    async def __aenter__(self) -> Self:
        with translating_errors(self.file):
            self._db = connect(self.file)
        await self.write(_create)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._thread.shutdown()
        self._db.close()

    async def send(self, messages: Sequence[Message]) -> None:
        await self.maintain()
        if messages:
            await self.write(_append, messages)
        topics = {message.topic for message in messages}
        for reader in self.readers:
            reader.wake_for(topics)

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
        end = await self.read(_unread_end, group, topic.name)
        return {Partition(topic.name, 0): end} if end else {}

    async def lag(self, readers: Iterable[str] = READERS) -> dict[str, int]:
        waiting = await self.read(_waiting)
        return {reader: sum(count for count, _ in waiting[reader]) for reader in readers if reader in GROUPS}

    async def erasable_keys(self, topic: Topic, prefix: str) -> list[str]:
        return await self.read(_keys, topic.name, prefix)

    async def oldest(self, readers: Iterable[str] = READERS) -> dict[str, float]:
        waiting = await self.read(_waiting)
        return {reader: min(sent for _, sent in waiting[reader]) for reader in readers if waiting[reader]}

    async def maintain(self) -> None:
        """Once a minute, apply retention and remove what is left of deleted records from the disk."""
        if abs(time.time() - self._maintained_at) > MAINTAIN_EVERY_S:
            self._maintained_at = time.time()
            await self.write(_expire)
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
        self._arrived = asyncio.Event()

    def wake_for(self, topics: set[str]) -> None:
        if topics.intersection(self._topics):
            self._arrived.set()

    @asynccontextmanager
    async def batch(self, size: int, wait_s: float) -> AsyncIterator[list[Record]]:
        await self._bus.maintain()
        deadline = time.monotonic() + IDLE_S
        while not (records := await self._fetch(size)) and time.monotonic() < deadline:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._arrived.wait(), POLL_S)
        if 0 < len(records) < size and wait_s:
            await asyncio.sleep(wait_s)
            records += await self._fetch(size - len(records), after=records)
        yield records

    def position(self, partition: Partition) -> Position | None:
        return (self._positions or {}).get(partition.topic)

    async def commit(self, positions: Mapping[Partition, Position]) -> None:
        by_topic = {partition.topic: position for partition, position in positions.items()}
        if self._group:
            await self._bus.write(_commit, self._group, by_topic, synced=False)  # At worst, work is redone.
        self._positions = (self._positions or {}) | by_topic

    async def _fetch(self, size: int, after: Sequence[Record] = ()) -> list[Record]:
        self._arrived.clear()
        if self._positions is None:
            try:
                self.lock.acquire(blocking=False)
            except Timeout:
                return []
            self._positions = await self._bus.read(_positions, self._group)
        self._topics.append(self._topics.pop(0))  # Rotate, so that a busy topic cannot starve the others.
        starts = {topic: self._positions.get(topic, Position(0)).offset for topic in self._topics}
        starts |= {record.partition.topic: record.offset + 1 for record in after}
        room = MAX_BATCH_BYTES - sum(len(record.value) for record in after)
        return await self._bus.read(_records, starts, size, room)


def _create(db: sqlite3.Connection) -> None:
    for statement in SCHEMA:
        db.execute(statement)
    db.executemany("INSERT OR IGNORE INTO heads VALUES (?, 0)", [(name,) for name in TOPICS])


def _append(db: sqlite3.Connection, messages: Sequence[Message]) -> None:
    heads = dict(db.execute("SELECT topic, offset FROM heads"))
    now = time.time()
    rows, erasures = [], []
    # There is a justification for every post, and they are kept for a week.
    compressed = iter(compress([m.value for m in messages if m.value and m.topic == JUSTIFICATIONS.name]))
    for topic, key, value in messages:
        if value:
            stored = next(compressed) if topic == JUSTIFICATIONS.name else value
            rows.append((topic, heads[topic], now, key, stored))
            heads[topic] += 1
        else:
            erasures.append((topic, key, heads[topic]))
    for start in range(0, len(rows), ROWS_AT_ONCE):
        some = rows[start : start + ROWS_AT_ONCE]
        places = ", ".join(["(?, ?, ?, ?, ?)"] * len(some))
        db.execute(f"INSERT INTO log VALUES {places}", [field for row in some for field in row])
    # Unary `+` stops SQLite from choosing the primary key's index over the partial one.
    db.executemany("DELETE FROM log WHERE topic = ? AND key = ? AND +offset < ?", erasures)
    moved = {topic: offset + 1 for topic, offset, *_ in rows}
    db.executemany("REPLACE INTO heads VALUES (?, ?)", moved.items())


def _records(db: sqlite3.Connection, starts: dict[str, int], size: int, room: int) -> list[Record]:
    records: list[Record] = []
    for topic, start in starts.items():
        (page,) = db.execute(FETCH, (topic, start, size - len(records), room)).fetchone()
        partition = Partition(topic, 0)
        for offset, sent, key, value in sorted(orjson.loads(page)):
            records.append(Record(partition, offset, sent, key, decompress(bytes.fromhex(value))))
            room -= len(value) // 2
    return records


def _keys(db: sqlite3.Connection, topic: str, prefix: str) -> list[str]:
    query = "SELECT DISTINCT key FROM log WHERE topic = ? AND key >= ? AND key < ?"
    return [key for (key,) in db.execute(query, (topic, prefix, prefix + "\x7f"))]


def _positions(db: sqlite3.Connection, group: str) -> dict[str, Position]:
    rows = db.execute("SELECT topic, offset, note FROM positions WHERE reader = ?", (group,))
    return {topic: Position(offset, note) for topic, offset, note in rows}


def _unread_end(db: sqlite3.Connection, group: str | None, topic: str) -> int | None:
    start = _positions(db, group).get(topic, Position(0)).offset if group else 0
    query = "SELECT max(offset) + 1 FROM log WHERE topic = ? AND offset >= ?"
    end: int | None = db.execute(query, (topic, start)).fetchone()[0]
    return end


def _commit(db: sqlite3.Connection, group: str, positions: dict[str, Position]) -> None:
    for topic, position in positions.items():
        db.execute("REPLACE INTO positions VALUES (?, ?, ?, ?)", (group, topic, *position))
        if not TOPICS[topic].public:
            offsets = dict(db.execute("SELECT reader, offset FROM positions WHERE topic = ?", (topic,)))
            consumed = min(offsets.get(reader, 0) for reader in {*TOPICS[topic].readers, *offsets})
            db.execute("DELETE FROM log WHERE topic = ? AND offset < ?", (topic, consumed))


def _expire(db: sqlite3.Connection) -> None:
    """Apply retention to the public topics. The others are trimmed by commits, and never expire."""
    for topic in TOPICS.values():
        if topic.public:
            db.execute(
                "DELETE FROM log WHERE topic = :topic AND offset < coalesce("
                " (SELECT offset FROM log WHERE topic = :topic AND time > :cutoff ORDER BY offset LIMIT 1),"
                " (SELECT offset FROM heads WHERE topic = :topic))",
                {"topic": topic.name, "cutoff": time.time() - topic.retention_days * DAY_S},
            )


def _waiting(db: sqlite3.Connection) -> dict[str, list[tuple[int, float]]]:
    """For each reader, the count and the oldest send time of the uncommitted records of each topic."""
    query = (
        "SELECT heads.offset - log.offset, time FROM log JOIN heads USING (topic) WHERE topic = :topic AND"
        " log.offset >= coalesce((SELECT offset FROM positions WHERE reader = :reader AND topic = :topic), 0)"
        " ORDER BY log.offset LIMIT 1"
    )
    return {
        reader: [
            row for topic in topics for row in db.execute(query, {"reader": reader, "topic": topic.name})
        ]
        for reader, topics in GROUPS.items()
    }
