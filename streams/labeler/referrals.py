"""The queue of `review` verdicts to report to Ozone's moderators, by severity and within a daily limit."""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from streams.atproto.record_types import is_network_record
from streams.events import Decision
from streams.labeler import state_store
from streams.labeler.entry import MACHINE, machine_rank
from streams.labeler.state_store import LOCK, State
from streams.ledger.archive import load_cases
from streams.storage.database import Database, among, upsert
from streams.storage.schema import archive, cases, referrals
from streams.times import DAY_S

_c = referrals.c
_UNSENT = _c.sent_at.is_(None)


def needs_referral(decision: Decision) -> bool:
    """What could not be read stays local: a moderator has nothing to go on."""
    if decision.verdict != "review" or decision.cause == "unreadable":
        return False
    return is_network_record(decision.uri, decision.cid)


def refer(database: Database, decisions: Sequence[Decision], severities: Mapping[str, int]) -> None:
    newest = {decision.uri: decision for decision in decisions}
    with database.write([LOCK]) as connection:
        rows = {}
        for these in among(archive.c.uri, newest):
            for uri, seen_at in connection.execute(sa.select(archive.c.uri, archive.c.seen_at).where(these)):
                ranks = (machine_rank(severities.get(each.val, 1), each.score) for each in newest[uri].labels)
                rank = min(ranks, default=machine_rank(1, 0))
                cid = newest[uri].cid
                rows[uri, cid] = {"uri": uri, "cid": cid, "at": seen_at, "rank": rank, "sent_at": None}
        for these in among(_c.uri, newest):
            for uri, cid in connection.execute(sa.select(_c.uri, _c.cid).where(these, ~_UNSENT)):
                rows.pop((uri, cid), None)
        upsert(connection, referrals, list(rows.values()))


def next_referral(database: Database, daily_limit: int, now: float) -> Decision | None:
    """The most severe review that still needs a person, if the budget has room for it.

    Each step down in severity may use a tenth less of the budget, which keeps room for what comes later.
    """
    with database.read() as connection:
        waiting = _waiting(connection)
        sent = connection.scalar(sa.select(sa.func.count()).where(_c.sent_at > now - DAY_S)) or 0
    first = sa.select(_c.uri, _c.cid, _c.rank).where(waiting).order_by(_c.rank).limit(1)
    while sent < daily_limit:
        with database.read() as connection:
            row = connection.execute(first).first()
            if row is None or sent >= daily_limit * (1 - int(row.rank - MACHINE) / 10):
                return None
            case = load_cases(connection, cases.c.uri, [row.uri]).get(row.uri)
        if case and case.decision and case.decision.cid == row.cid and needs_referral(case.decision):
            return case.decision
        with database.write([LOCK]) as connection:
            connection.execute(referrals.delete().where(_c.uri == row.uri, _c.cid == row.cid))
    return None


def mark_referred(database: Database, decision: Decision, now: float) -> None:
    with database.write([LOCK]) as connection:
        this = (_c.uri == decision.uri, _c.cid == decision.cid)
        connection.execute(referrals.update().where(*this).values(sent_at=now))


def waiting_referrals(database: Database) -> int:
    with database.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).where(_waiting(connection))) or 0


def _waiting(connection: sa.Connection) -> sa.ColumnElement[bool]:
    """Reviews from before the first `--publish` stay private, unless there was a backfill."""
    state = state_store.load(connection, State)
    return _UNSENT & (_c.at >= (0 if state.backfilled else state.started_at or 0))


def expire_referrals(database: Database, before: float, now: float) -> None:
    with database.write([LOCK]) as connection:
        connection.execute(referrals.delete().where(_c.at < before, _UNSENT | (_c.sent_at < now - DAY_S)))
