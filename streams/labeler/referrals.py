"""The queue of `review` verdicts to report to Ozone's moderators, by severity and within a daily limit."""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from streams.atproto.record_types import is_network_record
from streams.events import Decision, Post
from streams.labeler import state_store
from streams.labeler.entry import MACHINE, machine_rank
from streams.labeler.state_store import LOCK, State
from streams.ledger.archive import Archive
from streams.storage.database import Database, select_among, upsert
from streams.storage.schema import referrals
from streams.times import DAY_S

URGENT = 0  # The rank of an urgent review. The others have ranks from MACHINE up.
REPLAY_PENALTY = 5  # Added for a replayed post, so that those use at most half of the daily limit.

_c = referrals.c
_UNSENT = _c.sent_at.is_(None)


def needs_referral(decision: Decision) -> bool:
    """What could not be read stays local, since a moderator has nothing to go on, unless it is urgent."""
    in_review = decision.verdict == "review" and decision.cause != "unreadable"
    return (in_review or decision.urgent) and is_network_record(decision.uri, decision.cid)


def refer(database: Database, decisions: Sequence[Decision], severities: Mapping[str, int]) -> None:
    """Queue each version once."""
    posts = Archive(database).posts({decision.uri for decision in decisions})
    rows = {
        (each.uri, each.cid): {"at": post.seen_at, "rank": _rank(each, post, severities), "sent_at": None}
        for each in decisions
        if (post := posts.get(each.uri))
    }
    with database.write([LOCK]) as connection:
        sent = {(row.uri, row.cid) for row in select_among(connection, _c.uri, posts) if row.sent_at}
        upsert(
            connection, referrals, [rows[key] | {"uri": key[0], "cid": key[1]} for key in rows.keys() - sent]
        )


def next_referral(database: Database, daily_limit: int, now: float) -> Decision | None:
    """The most severe review that still needs a person, if the daily limit has room for it.

    Each step down in severity may use a tenth less of the limit, which keeps room for what comes later.
    Urgent reviews come first, and neither obey the limit nor count towards it.
    """
    sent = database.scalar(sa.select(sa.func.count()).where(_c.sent_at > now - DAY_S, _c.rank > URGENT))
    first = referrals.select().where(_waiting(database)).order_by(_c.rank, _c.at).limit(1)
    while rows := database.rows(first):
        (row,) = rows
        if row.rank > URGENT and sent >= daily_limit * (1 - int(row.rank - MACHINE) / 10):
            break
        case = Archive(database).case(row.uri)
        if case and case.decision and case.decision.cid == row.cid and needs_referral(case.decision):
            return case.decision
        database.delete(referrals, _c.uri == row.uri, _c.cid == row.cid)
    return None


def mark_referred(database: Database, decision: Decision, now: float) -> None:
    with database.write([LOCK]) as connection:
        this = (_c.uri == decision.uri, _c.cid == decision.cid)
        connection.execute(referrals.update().where(*this).values(sent_at=now))


def waiting_referrals(database: Database) -> int:
    return int(database.scalar(sa.select(sa.func.count()).where(_waiting(database))))


def expire_referrals(database: Database, before: float, now: float) -> None:
    database.delete(referrals, _c.at < before, _UNSENT | (_c.sent_at < now - DAY_S))


def _waiting(database: Database) -> sa.ColumnElement[bool]:
    """Reviews from before the first `--publish` stay private, unless there was a backfill."""
    state = state_store.read(database, State)
    return _UNSENT & (_c.at >= (0 if state.backfilled else state.started_at or 0))


def _rank(decision: Decision, post: Post, severities: Mapping[str, int]) -> float:
    ranks = (machine_rank(severities.get(label.val, 1), label.score) for label in decision.labels)
    return (
        URGENT if decision.urgent else min(ranks, default=machine_rank(1, 0)) + REPLAY_PENALTY * post.replayed
    )
