"""The durable outbox, from which labels enter the log in their turn and within Bluesky's budget."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import asdict

from streams.labeler import state_store
from streams.labeler.entry import NEGATIONS, PERSON, Entry
from streams.labeler.log import LabelLog, sent_since
from streams.labeler.state_store import LOCK, State
from streams.ledger.archive import load_cases
from streams.ledger.queries import withdrawn_since
from streams.storage.database import Database, among, upsert
from streams.storage.schema import cases, label_outbox

PAGE = 1000
MARGIN_S = 0.1  # Bluesky counts arrivals, which may bunch up on the way.

_c = label_outbox.c


class Lane(NamedTuple):
    name: str
    waiting: int
    since: float


def load_entries(connection: sa.Connection, uris: Iterable[str]) -> dict[tuple[str, str], Entry]:
    return {
        (row.uri, row.val): Entry(**row._mapping)
        for these in among(_c.uri, uris)
        for row in connection.execute(label_outbox.select().where(these))
    }


def save_entries(connection: sa.Connection, entries: Collection[Entry], now: float) -> None:
    for entry in entries:
        entry.queue(now)
    upsert(connection, label_outbox, list(map(asdict, entries)))


def pages(database: Database, uri: sa.Column[str], condition: sa.ColumnElement[bool]) -> Iterator[list[str]]:
    """The URIs of matching rows, in pieces small enough for a transaction that holds up no one."""
    query = sa.select(uri).distinct().where(condition).order_by(uri).limit(PAGE)
    last = ""
    while True:
        with database.read() as connection:
            uris = list(connection.scalars(query.where(uri > last)))
        if not uris:
            return
        yield uris
        last = uris[-1]


def send_due(
    database: Database,
    log: LabelLog,
    budget: Mapping[int, int],
    declared: Collection[str],
    now: float,
    most: int = PAGE,
) -> int:
    """Move what is due into the log, and count it. `budget` gives the limit for each span of seconds."""
    with database.read() as connection:  # Most calls find nothing, and need not queue to write.
        if not _due(connection, budget, declared, now, 1):
            return 0
    with database.write([LOCK]) as connection:
        entries, sent = _due(connection, budget, declared, now, most), []
        known = load_cases(connection, cases.c.uri, {entry.uri for entry in entries})
        for entry in entries:
            if entry.sent_cid or not withdrawn_since(
                known.get(entry.uri), entry.revision, entry.cid, entry.val
            ):
                sent.append(entry.send(now))
            else:
                entry.cid = None
        if sent:
            log.append(connection, sent, now)
        save_entries(connection, entries, now)
    return len(sent)


def backlog(database: Database) -> list[Lane]:
    query = sa.select(_c.lane, sa.func.count(), sa.func.min(_c.waiting_since)).where(_c.lane >= NEGATIONS)
    with database.read() as connection:
        return list(map(Lane._make, connection.execute(query.group_by(_c.lane).order_by(_c.lane))))


def _due(
    connection: sa.Connection, budget: Mapping[int, int], declared: Collection[str], now: float, most: int
) -> list[Entry]:
    if connection.scalar(sa.select(_c.lane).where(_c.lane >= NEGATIONS).limit(1)) is None:
        return []
    used = {span: sent_since(connection, now - span - MARGIN_S) for span in budget}
    room = min(most, *(budget[span] - used[span] for span in budget))
    if room <= 0:
        return []
    holds, entries = state_store.load(connection, State).holds, []
    for lane in (NEGATIONS, *declared):
        query = label_outbox.select().where(_c.lane == lane).order_by(_c.turn, _c.waiting_since).limit(room)
        rows = connection.execute(query.where(_c.turn <= PERSON) if lane in holds else query)
        entries += [Entry(**row._mapping) for row in rows]
    entries.sort(key=lambda entry: (entry.turn, entry.waiting_since))
    # Each turn leaves a hundredth of the budget to those before it, so that a flood delays no correction.
    return [
        entry
        for ahead, entry in enumerate(entries[:room])
        if all(
            used[span] + ahead < limit * (1 - int(entry.turn or 0) / 100) for span, limit in budget.items()
        )
    ]
