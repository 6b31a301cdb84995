"""Heartbeats and lost events, which each process reports for `skysieve status`."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from streams.storage.database import Database, upsert
from streams.storage.schema import heartbeats, losses
from streams.times import DAY_S

SILENT_S = 10  # A process with no heartbeat for this long counts as gone.
LOSSES_KEPT_S = 30 * DAY_S


class ReplicaHeartbeat(msgspec.Struct, frozen=True):
    pool: str
    ready: bool
    taken_per_s: float
    sent_per_s: dict[str, float]  # By topic.
    capacity_per_s: float | None  # Events a second that it could process if it were never idle.
    delay_s: float | None  # How far behind its slowest live source is.
    silent_s: float = 0  # Since its loop last came round. Heartbeats go on while one of its loops is stuck.


class Loss(NamedTuple):
    at: float
    place: str
    events: int | None  # An upper bound, or None if the source's cursor is a time.


def write_health(
    database: Database, process: str, beats: Sequence[ReplicaHeartbeat], lost: Sequence[Loss]
) -> None:
    now = time.time()
    with database.write(["heartbeats"]) as connection:
        connection.execute(heartbeats.delete().where(heartbeats.c.at < now - SILENT_S))
        upsert(
            connection, heartbeats, [{"process": process, "at": now, "beats": msgspec.msgpack.encode(beats)}]
        )
        if lost:
            connection.execute(losses.delete().where(losses.c.at < now - LOSSES_KEPT_S))
            upsert(connection, losses, [loss._asdict() for loss in lost])


def add_daily_loss(database: Database, place: str, events: int) -> None:
    """Add to one total for the day, for a place that may lose events all the time."""
    now = time.time()
    row = {"at": now - now % DAY_S, "place": place}
    with database.write(["heartbeats"]) as connection:
        connection.execute(losses.delete().where(losses.c.at < now - LOSSES_KEPT_S))
        earlier = connection.scalar(sa.select(losses.c.events).filter_by(**row)) or 0
        upsert(connection, losses, [{**row, "events": earlier + events}])


def read_health(database: Database) -> tuple[list[ReplicaHeartbeat], list[Loss]]:
    now = time.time()
    alive = database.rows(sa.select(heartbeats.c.beats).where(heartbeats.c.at > now - SILENT_S))
    lost = database.rows(losses.select().where(losses.c.at > now - LOSSES_KEPT_S).order_by(losses.c.at))
    beats = [beat for row in alive for beat in msgspec.msgpack.decode(row.beats, type=list[ReplicaHeartbeat])]
    return beats, list(map(Loss._make, lost))
