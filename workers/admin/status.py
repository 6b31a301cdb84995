"""The state of the whole pipeline, from the bus's backlog and the replicas' heartbeats."""

import asyncio
import math
import time
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from streams.bus import Bus
from streams.ledger import dead_letters
from streams.storage.database import Database
from streams.storage.health import ReplicaHeartbeat, read_health
from streams.storage.kv import VersionedKV
from streams.times import span, to_the_second
from streams.topics import EXTRA_READERS, GROUPS, MEDIA_POOLS, READERS
from workers.admin.label_budget import LabelBudget, has_published, held_labels, label_budget, longest_wait_s
from workers.registry.shedding import shed_loads
from workers.settings import Settings

BUSY_AT_MOST = 0.8
CATCH_UP_S = 300
BEHIND_S = 5  # A shorter wait only means that a batch is in flight.
STALLED_S = 60
SOURCE_LATE_S, LABELS_LATE_S = 300, 3600  # As in deploy/monitoring/alerts.yaml.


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
    problems: list[str] = []  # Sentences for a person. With none, all is well.


async def gather_status(database: Database, settings: Settings, bus: Bus) -> Status:
    beats, losses = await asyncio.to_thread(read_health, database)
    publishing = await asyncio.to_thread(has_published, database)
    # A labeler that was only tried as a shadow is not missed when it stops.
    readers = GROUPS if publishing or any(beat.pool == "labeler" for beat in beats) else READERS
    lag, oldest = await bus.lag(readers), await bus.oldest(readers)
    ages = {name: max(time.time() - sent_at, 0) for name, sent_at in oldest.items()}
    shed = await asyncio.to_thread(shed_loads, VersionedKV(database))
    status = Status(
        pools=[pool_status(name, lag.get(name, 0), ages.get(name), beats) for name in ("ingest", *readers)],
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
    label_wait_s = await asyncio.to_thread(longest_wait_s, database) if publishing else 0
    status.problems = list(problems(status, beats, label_wait_s))
    return status


def problems(status: Status, beats: Sequence[ReplicaHeartbeat], label_wait_s: float) -> Iterator[str]:
    """Everything that keeps posts from being read, decided or published. An empty backlog is not enough:
    a pool that is gone has none until work reaches it, and nor has any pool while ingest is late."""
    if not any(pool.replicas for pool in status.pools):
        yield "No pool is running."
    elif missing := [
        pool.name
        for pool in status.pools
        if not pool.replicas and (pool.lag or pool.name not in EXTRA_READERS)
    ]:
        yield f"No replica is running of: {', '.join(missing)}."
    behind = _behind({pool.name: pool.oldest_s for pool in status.pools if pool.oldest_s}, status.shed)
    for pool in status.pools:
        own = [beat for beat in beats if beat.pool == pool.name]
        if own and not any(beat.ready for beat in own):
            yield f"{pool.name} is starting, or waiting for a dependency."
        elif (silent_s := max((beat.silent_s for beat in own if beat.ready), default=0)) > STALLED_S:
            yield f"A replica of {pool.name} has made no progress for {span(silent_s)}."
        if pool.name in behind and pool.replicas:
            yield f"{pool.name} is behind: its oldest event has waited {span(pool.oldest_s or 0)}."
    if (delay_s := status.firehose_delay_s or 0) > SOURCE_LATE_S:
        yield f"The firehose is {span(delay_s)} late."
    if status.held_labels:
        yield f"The breaker holds: {', '.join(status.held_labels)}."
    if label_wait_s > LABELS_LATE_S:
        yield f"A label has waited {span(label_wait_s)} to be published."


def bottleneck(ages: Mapping[str, float], shed: Sequence[str]) -> str | None:
    return max(_behind(ages, shed), key=ages.__getitem__, default=None)


def _behind(ages: Mapping[str, float], shed: Sequence[str]) -> list[str]:
    """The backlog and deferred media wait on purpose, and must not hide the pool that is too slow."""
    waiting = {"backlog", *(MEDIA_POOLS if "media" in shed else ())}
    return [
        name
        for name, age_s in ages.items()
        if age_s - GROUPS[name][0].delay_s > BEHIND_S and name not in waiting
    ]


def pool_status(name: str, lag: int, oldest_s: float | None, beats: Sequence[ReplicaHeartbeat]) -> PoolStatus:
    own = [beat for beat in beats if beat.pool == name]
    finished = sum(beat.taken_per_s for beat in own)
    arriving = finished
    needed = None
    if topics := GROUPS.get(name):
        arriving = sum(beat.sent_per_s.get(topic.name, 0) for beat in beats for topic in topics)
        capacities = [beat.capacity_per_s for beat in own if beat.capacity_per_s]
        # More replicas would not help these: the backlog waits for other pools, and there is one labeler.
        if capacities and name not in ("backlog", "labeler"):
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
