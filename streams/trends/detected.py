"""Detected trends, stored as figures and URIs. Their text is read from the archive when it is needed."""

from collections.abc import Iterable

import msgspec
import sqlalchemy as sa

from streams.events import Medium
from streams.storage.database import Database, upsert
from streams.storage.schema import bursts


class DetectedTrend(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    medium: Medium
    since: float
    until: float
    posts: int
    authors: int
    growth: float
    risk: float
    members: tuple[str, ...]  # The most typical first.


_decode = msgspec.msgpack.Decoder(DetectedTrend).decode


def save_detected(database: Database, trends: Iterable[DetectedTrend]) -> None:
    if rows := [{"id": t.id, "until": t.until, "record": msgspec.msgpack.encode(t)} for t in trends]:
        with database.write() as connection:
            upsert(connection, bursts, rows)


def detected_since(database: Database, moment: float, limit: int) -> list[DetectedTrend]:
    """The newest first."""
    query = sa.select(bursts.c.record).where(bursts.c.until >= moment).order_by(bursts.c.until.desc())
    return [_decode(row.record) for row in database.rows(query.limit(limit))]


def find_detected(database: Database, id: str) -> DetectedTrend | None:
    record = database.scalar(sa.select(bursts.c.record).where(bursts.c.id == id))
    return _decode(record) if record else None


def expire_detected(database: Database, before: float) -> None:
    database.delete(bursts, bursts.c.until < before)
