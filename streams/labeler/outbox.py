"""The durable outbox, from which labels enter the log by priority and within Bluesky's rate limits."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from streams.labeler import state_store
from streams.labeler.entry import NEGATIONS, PERSON, Entry
from streams.labeler.log import LabelLog, sent_since
from streams.labeler.state_store import LOCK, State
from streams.labeler.values import policy_value
from streams.ledger.archive import load_cases
from streams.ledger.queries import withdrawn_since
from streams.storage.database import Database, select_among, upsert
from streams.storage.schema import cases, label_outbox
from streams.times import timestamp

PAGE = 1000
MARGIN_S = 0.1  # Each window is widened by this, since labels can bunch up on their way to Bluesky.

_c = label_outbox.c


class QueueDepth(NamedTuple):
    """How many entries wait under one label value, or as negations, and since when."""

    name: str
    waiting: int
    since: float


def load_entries(connection: sa.Connection, uris: Iterable[str]) -> dict[tuple[str, str], Entry]:
    return {(row.uri, row.val): Entry(*row) for row in select_among(connection, _c.uri, uris)}


def save_entries(connection: sa.Connection, entries: Collection[Entry], now: float) -> None:
    for entry in entries:
        entry.queue(now)
    upsert(connection, label_outbox, msgspec.to_builtins(list(entries)))


def send_due(
    database: Database,
    log: LabelLog,
    budget: Mapping[int, int],
    declared: Collection[str],
    now: float,
    limit: int = PAGE,
) -> int:
    """Move what is due into the log, and count it. `budget` maps a window in seconds to its limit."""
    with database.read() as connection:  # Most calls find nothing, and so need not wait for the write lock.
        if not _due(connection, budget, declared, now, 1):
            return 0
    with database.write([LOCK]) as connection:
        entries, sent = _due(connection, budget, declared, now, limit), []
        known = load_cases(connection, cases.c.uri, {entry.uri for entry in entries})
        for entry in entries:
            case, val = known.get(entry.uri), policy_value(entry.val)
            expired = entry.exp and entry.exp <= timestamp(now)
            if entry.lane == NEGATIONS or not (
                expired or withdrawn_since(case, entry.revision, entry.cid, val)
            ):
                sent.append(entry.send(now))
            else:
                entry.cid = None
        if sent:
            log.append(connection, sent, now)
        save_entries(connection, entries, now)
    return len(sent)


def backlog(database: Database) -> list[QueueDepth]:
    query = sa.select(_c.lane, sa.func.count(), sa.func.min(_c.waiting_since)).where(_c.lane >= NEGATIONS)
    return list(map(QueueDepth._make, database.rows(query.group_by(_c.lane).order_by(_c.lane))))


def _due(
    connection: sa.Connection, budget: Mapping[int, int], declared: Collection[str], now: float, limit: int
) -> list[Entry]:
    if connection.scalar(sa.select(_c.lane).where(_c.lane >= NEGATIONS).limit(1)) is None:
        return []
    used = {span: sent_since(connection, now - span - MARGIN_S) for span in budget}
    room = min(limit, *(budget[span] - used[span] for span in budget))
    if room <= 0:
        return []
    holds, entries = state_store.load(connection, State).holds, []
    for lane in (NEGATIONS, *declared):
        query = label_outbox.select().where(_c.lane == lane).order_by(_c.turn, _c.waiting_since).limit(room)
        rows = connection.execute(query.where(_c.turn <= PERSON) if policy_value(lane) in holds else query)
        entries += [Entry(*row) for row in rows]
    entries.sort(key=lambda entry: (entry.priority, entry.waiting_since))
    # Priority p may use (100 - p)% of each rate limit, so that a flood of labels delays no correction.
    return [
        entry
        for ahead, entry in enumerate(entries[:room])
        if all(used[span] + ahead < budget[span] * (1 - int(entry.priority or 0) / 100) for span in budget)
    ]
