"""The state of the whole pipeline, from the bus's backlog and the replicas' heartbeats."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence

import msgspec

from streams.bus import Bus
from streams.ledger import dead_letters
from streams.storage.database import Database
from streams.storage.health import ReplicaHeartbeat, reports
from streams.storage.kv import VersionedKV
from streams.times import to_the_second
from streams.topics import MEDIA_POOLS, READERS
from workers.admin.label_budget import LabelBudget, held_labels, label_budget
from workers.registry.shedding import shed_loads
from workers.settings import Settings

BUSY_AT_MOST = 0.8
CATCH_UP_S = 300
BEHIND_S = 5  # A shorter wait only means that a batch is in flight.


class PoolStatus(msgspec.Struct):
    name: str
    lag: int
    oldest_s: float | None
    in_per_s: float
    out_per_s: float
    replicas: int
    drain_s: float | None  # None while the backlog is not shrinking.
    replicas_needed: int | None  # None until a replica has shown what it can do.


class Status(msgspec.Struct):
    pools: list[PoolStatus]
    bottleneck: str | None
    firehose_delay_s: float | None
    dead_letters: int
    label_budget: LabelBudget
    shed: list[str]
    losses: list[dict[str, object]]
    held_labels: list[str] = []  # The label values that the breaker holds.


async def gather_status(database: Database, settings: Settings, bus: Bus) -> Status:
    lag, oldest = await bus.lag(), await bus.oldest()
    beats, losses = await asyncio.to_thread(reports, database)
    ages = {name: max(time.time() - sent_at, 0) for name, sent_at in oldest.items()}
    pools = [pool_status(name, lag.get(name, 0), ages.get(name), beats) for name in ("ingest", *READERS)]
    shed = await asyncio.to_thread(shed_loads, VersionedKV(database))
    return Status(
        pools=pools,
        bottleneck=bottleneck(ages, shed),
        firehose_delay_s=max(
            (round(beat.delay_s, 1) for beat in beats if beat.delay_s is not None), default=None
        ),
        dead_letters=await asyncio.to_thread(dead_letters.count, database),
        label_budget=await asyncio.to_thread(label_budget, database, settings),
        shed=shed,
        losses=[{**loss._asdict(), "at": to_the_second(loss.at)} for loss in losses],
        held_labels=await asyncio.to_thread(held_labels, database),
    )


def bottleneck(ages: Mapping[str, float], shed: Sequence[str]) -> str | None:
    """The backlog and deferred media wait on purpose, and must not hide the pool that is too slow."""
    waiting = {"backlog", *(MEDIA_POOLS if "media" in shed else ())}
    behind = [
        name
        for name, age_s in ages.items()
        if age_s - READERS[name][0].delay_s > BEHIND_S and name not in waiting
    ]
    return max(behind, key=ages.__getitem__, default=None)


def pool_status(name: str, lag: int, oldest_s: float | None, beats: Sequence[ReplicaHeartbeat]) -> PoolStatus:
    own = [beat for beat in beats if beat.pool == name]
    finished = sum(beat.taken_per_s for beat in own)
    arriving = finished
    needed = None
    if topics := READERS.get(name):
        arriving = sum(beat.sent_per_s.get(topic.name, 0) for beat in beats for topic in topics)
        capacities = [beat.capacity_per_s for beat in own if beat.capacity_per_s]
        if capacities and name != "backlog":  # It waits for other pools, so more replicas would not help.
            each = BUSY_AT_MOST * sum(capacities) / len(capacities)
            needed = max(1, math.ceil((arriving + lag / CATCH_UP_S) / each))
    return PoolStatus(
        name=name,
        lag=lag,
        oldest_s=oldest_s and round(oldest_s, 1),
        in_per_s=round(arriving, 2),
        out_per_s=round(finished, 2),
        replicas=len(own),
        drain_s=0 if not lag else round(lag / (finished - arriving), 1) if finished > arriving else None,
        replicas_needed=needed,
    )
