"""The queue of `review` verdicts to report to Ozone's moderators, by severity and within a daily limit."""

from collections.abc import Collection, Mapping, Sequence

import sqlalchemy as sa

from streams.atproto.record_types import is_network_subject, subject_name
from streams.events import Decision
from streams.labeler import state_store
from streams.labeler.entry import MACHINE, machine_rank
from streams.labeler.state_store import LOCK, State
from streams.ledger.archive import Archive
from streams.ledger.case import Case
from streams.ledger.groups import group_kind
from streams.ledger.review_queue import ReviewQueue, awaiting, group_of
from streams.storage.database import Database, select_among, upsert
from streams.storage.schema import referrals
from streams.times import DAY_S

URGENT = 0  # The rank of an urgent review. The others have ranks from MACHINE up.
REPLAY_PENALTY = 5  # Added for a replayed post, so that those use at most half of the daily limit.
MEMBERS_TRIED = 20  # A group is reported on the first of its posts that can be.

_c = referrals.c
_UNSENT = _c.sent_at.is_(None)


def refer(database: Database, decisions: Sequence[Decision], severities: Mapping[str, int]) -> list[str]:
    """Queue those of the decided subjects that need a moderator, and return their URIs or groups."""
    archive = Archive(database)
    cases = archive.cases(
        {each.uri for each in decisions if each.verdict != "approve" or each.stage == "human"}
    )
    # The post on which a group was reported may have left it, and the rest then need a report of their own.
    left = {group for case in cases.values() for group in case.groups - {group_of(case)}}
    cases |= archive.cases([uri for group in left for uri in ReviewQueue(database).members(group, 1)])
    reviews = {uri: review for uri, case in cases.items() if (review := _for_a_moderator(case))}
    if not reviews:
        return []
    posts, rows = archive.posts(reviews), {}
    for uri, review in reviews.items():
        if (post := posts.get(uri)) or cases[uri].is_account:
            at, replayed = (post.seen_at, post.replayed) if post else (cases[uri].history[-1].at, False)
            rank = URGENT if review.urgent else _rank(review, severities) + REPLAY_PENALTY * replayed
            rows[_key(cases[uri])] = {"at": at, "rank": rank, "sent_at": None}
    with database.write([LOCK]) as connection:
        sent = {
            (row.uri, row.cid) for row in select_among(connection, _c.uri, dict(rows.keys())) if row.sent_at
        }
        new = rows.keys() - sent
        upsert(connection, referrals, [rows[key] | {"uri": key[0], "cid": key[1]} for key in new])
    return sorted(uri for uri, _ in new)


def next_referral(
    database: Database, daily_limit: int, now: float, skip: Collection[str] = ()
) -> Case | None:
    """The most severe review that still needs a person, if the daily limit has room for it.

    Each step down in severity may use a tenth less of the limit, which keeps room for what comes later.
    Urgent reviews come first, and neither obey the limit nor count towards it.
    `skip` holds URIs and groups to pass over.
    """
    sent = database.scalar(sa.select(sa.func.count()).where(_c.sent_at > now - DAY_S, _c.rank > URGENT))
    first = (
        referrals.select().where(_waiting(database), _c.uri.not_in(skip)).order_by(_c.rank, _c.at).limit(1)
    )
    while rows := database.rows(first):
        (row,) = rows
        if row.rank > URGENT and sent >= daily_limit * (1 - int(row.rank - MACHINE) / 10):
            break
        uris = _to_report_on(database, row.uri) if group_kind(row.uri) else [row.uri]
        for case in Archive(database).walk(uris):
            if _for_a_moderator(case) and _key(case) == (row.uri, row.cid):
                return case
        database.delete(referrals, _c.uri == row.uri, _c.cid == row.cid)
    return None


def mark_referred(database: Database, case: Case, now: float) -> None:
    """A group's row then has, in place of a version, the URI of the post on which it was reported."""
    uri, version = _key(case)
    sent = {"sent_at": now, "cid": case.uri if group_of(case) else version}
    with database.write([LOCK]) as connection:
        connection.execute(referrals.update().where(_c.uri == uri, _c.cid == version).values(sent))


def reported_group(database: Database, case: Case) -> str | None:
    """The group that was reported on this post, if any."""
    group: str | None = database.scalar(sa.select(_c.uri).where(_c.uri.in_(case.groups), _c.cid == case.uri))
    return group


def waiting_referrals(database: Database) -> int:
    return int(database.scalar(sa.select(sa.func.count()).where(_waiting(database))))


def expire_referrals(database: Database, before: float, now: float) -> None:
    database.delete(referrals, _c.at < before, _UNSENT | (_c.sent_at < now - DAY_S))


def _waiting(database: Database) -> sa.ColumnElement[bool]:
    """Reviews from before the first `--publish` stay private, unless there was a backfill."""
    state = state_store.read(database, State)
    return _UNSENT & (_c.at >= (0 if state.backfilled else state.started_at or 0))


def _to_report_on(database: Database, group: str) -> list[str]:
    """The group's first posts, or none while a post on which it was reported still waits."""
    reported = [row.cid for row in database.rows(sa.select(_c.cid).where(_c.uri == group, ~_UNSENT))]
    if any(group_of(case) == group for case in Archive(database).walk(reported)):
        return []
    return ReviewQueue(database).members(group, MEMBERS_TRIED)


def _for_a_moderator(case: Case) -> Decision | None:
    """What users reported is in Ozone already. An unreadable post that is suspected of nothing stays local,
    because a moderator would have nothing to go on."""
    review = awaiting(case) if is_network_subject(case.uri, case.decided_cid) else None
    if review is None or review.urgent:
        return review
    is_local = review.cause == "reported" or (review.cause == "unreadable" and not review.labels)
    return None if is_local else review


def _key(case: Case) -> tuple[str, str]:
    """Each version of a post is reported once. Profiles are edited often and accounts have no versions, so
    those are reported again only after a ruling."""
    if group := group_of(case):
        return group, ""
    if subject_name(case.uri, case.cid) == "post":
        return case.uri, case.decided_cid
    return case.uri, str(max((claim.order for claim in case.rulings), default=0))


def _rank(review: Decision, severities: Mapping[str, int]) -> float:
    ranks = (machine_rank(severities.get(label.val, 1), label.score) for label in review.labels)
    return min(ranks, default=machine_rank(1, 0))
