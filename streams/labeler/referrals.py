"""`review` verdicts on their way to Ozone's moderators: gravest first, and only so many a day."""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from streams.atproto.syntax import POST_URI, sha256_of
from streams.events import Decision
from streams.labeler import state_store
from streams.labeler.entry import MACHINE, machine_rank
from streams.labeler.state_store import LOCK, State
from streams.ledger.archive import load_cases
from streams.storage.database import Database, among, upsert
from streams.storage.schema import archive, cases, referrals
from streams.times import DAY_S

_c = referrals.c
_WAITING = _c.sent_at.is_(None)


def needs_referral(decision: Decision) -> bool:
    """What could not be read stays local: a moderator has nothing to go on."""
    if decision.verdict != "review" or decision.cause == "unreadable":
        return False
    return bool(POST_URI.fullmatch(decision.uri) and sha256_of(decision.cid))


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
            for uri, cid in connection.execute(sa.select(_c.uri, _c.cid).where(these, ~_WAITING)):
                rows.pop((uri, cid), None)
        upsert(connection, referrals, list(rows.values()))


def next_referral(database: Database, a_day: int, now: float) -> Decision | None:
    """The gravest that still needs a person, if the budget has room for it.

    Each step down in severity may use a tenth less of the budget, which keeps room for what comes later.
    """
    with database.read() as connection:
        state = state_store.load(connection, State)
        sent = connection.scalar(sa.select(sa.func.count()).where(_c.sent_at > now - DAY_S)) or 0
    since = 0 if state.backfilled else state.started_at
    gravest = sa.select(_c.uri, _c.cid, _c.rank).where(_WAITING, _c.at >= since).order_by(_c.rank).limit(1)
    while sent < a_day:
        with database.read() as connection:
            row = connection.execute(gravest).first()
            if row is None or sent >= a_day * (1 - int(row.rank - MACHINE) / 10):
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
        state = state_store.load(connection, State)
        since = 0 if state.backfilled else state.started_at or 0
        return connection.scalar(sa.select(sa.func.count()).where(_WAITING, _c.at >= since)) or 0


def expire_referrals(database: Database, before: float, now: float) -> None:
    with database.write([LOCK]) as connection:
        connection.execute(referrals.delete().where(_c.at < before, _WAITING | (_c.sent_at < now - DAY_S)))
