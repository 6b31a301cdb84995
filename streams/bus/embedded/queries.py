"""The embedded bus's tables and statements. The caller runs each function in a transaction."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Sequence

import orjson

from streams.bus import Partition, Position, Record
from streams.storage.compression import compress, decompress
from streams.storage.sqlite import multi_row
from streams.times import DAY_S
from streams.topics import GROUPS, JUSTIFICATIONS, TOPICS, Message

PARTITIONS = {name: Partition(name, 0) for name in TOPICS}

SCHEMA = (
    "CREATE TABLE IF NOT EXISTS log (topic TEXT, offset INTEGER, time REAL, key TEXT, value BLOB,"
    " PRIMARY KEY (topic, offset))",
    # In order of time, as in streams/storage/keys.py. An earlier release's file has it on `key` alone.
    "CREATE INDEX IF NOT EXISTS erasable ON log (substr(key, -13), key) WHERE topic = 'justifications'",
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

# Unary `+` stops SQLite from choosing the primary key's index over the partial one.
ERASE = (
    "DELETE FROM log WHERE rowid IN (SELECT log.rowid FROM (VALUES (?, ?)) AS erased CROSS JOIN log"
    " WHERE topic = ? AND substr(key, -13) = substr(erased.column1, -13) AND key = erased.column1"
    " AND +offset < erased.column2)"
)


def create(db: sqlite3.Connection) -> None:
    for statement in SCHEMA:
        db.execute(statement)
    db.executemany("INSERT OR IGNORE INTO heads VALUES (?, 0)", [(name,) for name in TOPICS])


def append(db: sqlite3.Connection, messages: Sequence[Message]) -> dict[str, list[Record]]:
    """Store the messages and apply the erasures. Return each topic's new records."""
    heads, now = dict(db.execute("SELECT topic, offset FROM heads")), time.time()
    added: dict[str, list[Record]] = defaultdict(list)
    erased: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for topic, key, value in messages:
        if value:
            added[topic].append(Record(PARTITIONS[topic], heads[topic], now, key, value))
            heads[topic] += 1
        else:
            erased[topic].append((key, heads[topic]))
    for topic, new in added.items():
        values = [record.value for record in new]
        # There is a justification for every post, and they are kept for a week.
        stored = compress(values) if topic == JUSTIFICATIONS.name else values
        rows = [(topic, each.offset, now, each.key, value) for each, value in zip(new, stored, strict=True)]
        for statement, parameters in multi_row("INSERT INTO log VALUES (?, ?, ?, ?, ?)", rows):
            db.execute(statement, parameters)
        db.execute("REPLACE INTO heads VALUES (?, ?)", (topic, heads[topic]))
    for topic, erasures in erased.items():
        for statement, parameters in multi_row(ERASE, erasures):
            db.execute(statement, (*parameters, topic))
    return dict(added)


def records(db: sqlite3.Connection, topic: str, start: int, size: int, room: int) -> list[Record]:
    """Up to `size` records from the offset `start`. The last one may go past `room` bytes."""
    (page,) = db.execute(FETCH, (topic, start, size, room)).fetchone()
    return [
        Record(PARTITIONS[topic], offset, sent, key, decompress(bytes.fromhex(value)))
        for offset, sent, key, value in sorted(orjson.loads(page))
    ]


def keys(db: sqlite3.Connection, topic: str, prefix: str) -> list[str]:
    query = "SELECT DISTINCT key FROM log WHERE topic = ? AND key >= ? AND key < ?"
    return [key for (key,) in db.execute(query, (topic, prefix, prefix + "\x7f"))]


def positions(db: sqlite3.Connection, group: str) -> dict[str, Position]:
    rows = db.execute("SELECT topic, offset, note FROM positions WHERE reader = ?", (group,))
    return {topic: Position(offset, note) for topic, offset, note in rows}


def unread_end(db: sqlite3.Connection, group: str | None, topic: str) -> int | None:
    start = positions(db, group).get(topic, Position(0)).offset if group else 0
    query = "SELECT max(offset) + 1 FROM log WHERE topic = ? AND offset >= ?"
    end: int | None = db.execute(query, (topic, start)).fetchone()[0]
    return end


def commit(db: sqlite3.Connection, group: str, by_topic: dict[str, Position]) -> None:
    for topic, position in by_topic.items():
        db.execute("REPLACE INTO positions VALUES (?, ?, ?, ?)", (group, topic, *position))
        if not TOPICS[topic].public:
            offsets = dict(db.execute("SELECT reader, offset FROM positions WHERE topic = ?", (topic,)))
            consumed = min(offsets.get(reader, 0) for reader in {*TOPICS[topic].readers, *offsets})
            db.execute("DELETE FROM log WHERE topic = ? AND offset < ?", (topic, consumed))


def expire(db: sqlite3.Connection) -> None:
    """Apply retention to the public topics. The others are trimmed by commits, and never expire."""
    for topic in TOPICS.values():
        if topic.public:
            db.execute(
                "DELETE FROM log WHERE topic = :topic AND offset < coalesce("
                " (SELECT offset FROM log WHERE topic = :topic AND time > :cutoff ORDER BY offset LIMIT 1),"
                " (SELECT offset FROM heads WHERE topic = :topic))",
                {"topic": topic.name, "cutoff": time.time() - topic.retention_days * DAY_S},
            )


def waiting(db: sqlite3.Connection) -> dict[str, list[tuple[int, float]]]:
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
