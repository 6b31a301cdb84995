"""The review queue: cases in review, and open appeals.

The ledger updates the table `reviews` in the transaction that changes a case, so the two always agree.
A group of posts has a row of its own, which is listed in their place for as long as any of them waits.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, get_args

import sqlalchemy as sa

from streams.events import Decision, GroupKind
from streams.ledger import review_marks
from streams.ledger.case import REPORTS, Case, standing
from streams.ledger.deciding import drafts_in_force
from streams.ledger.drafts import merge, open_reviews
from streams.ledger.groups import group_kind
from streams.storage.database import Database, delete_among, upsert
from streams.storage.schema import reports, reviews

APPEAL = "Appeal"  # The other kinds are labels and causes, which are all in lower case.
DROPPED = "it was dropped unread, because more media arrives than this installation can read"
APPEALS_SHOWN = 10
URGENT_OFFSET = -2  # Added to the rank, which is otherwise the negated priority. The lowest is first.
GROUP_RANK = -1
IN_GROUP = {"kind": "", "rank": 1}  # A post that only its group's row stands for.

_r, _a = reviews.c, reports.c
_IS_GROUP = _r.kind.in_(get_args(GroupKind)) & _r.uri.startswith(_r.kind + ":")
_OPEN_APPEAL = (_a.due_at >= 0) & _a.appeal
_APPEALED = sa.select(_a.uri).where(_OPEN_APPEAL)


class Waiting(NamedTuple):
    uri: str
    kind: str
    at: float


class Appeal(NamedTuple):
    id: int
    cid: str
    at: float
    reason: str


def update(
    connection: sa.Connection, before: Mapping[str, Case], changed: Iterable[Case], until: float
) -> None:
    """Add, update or remove the queue's rows for the cases that changed."""
    rows: dict[str, Mapping[str, object]] = {}
    left = []
    for case in changed:
        if decision := awaiting(case):
            group, reporters = group_of(case), _reporters(case)
            rank = (URGENT_OFFSET if decision.urgent else 0) - _priority(decision.score or 0, reporters)
            times = {"at": case.history[-1].at, "expires_at": until}
            row = {"cid": case.decided_cid, "kind": _kind(decision), "rank": rank, "group_id": group, **times}
            rows[case.uri] = row | IN_GROUP if group and not reporters else row
            if group:
                rows[group] = {
                    "cid": "",
                    "kind": group_kind(group),
                    "rank": GROUP_RANK,
                    "group_id": None,
                    **times,
                }
        elif awaiting(before.get(case.uri)):
            left.append(case.uri)
    # Replicas share the row of a pile-on, so they lock rows in one order.
    upsert(connection, reviews, [{"uri": uri, **rows[uri]} for uri in sorted(rows)])
    delete_among(connection, _r.uri, left)


def needs_a_person(uri: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
    """True while the subject is in review or has an open appeal. Its content must not expire meanwhile."""
    return sa.exists().where(_r.uri == uri) | sa.exists().where(_a.uri == uri, _OPEN_APPEAL)


class ReviewQueue:
    def __init__(self, database: Database) -> None:
        self._database = database

    def waiting(self, kind: str, limit: int, offset: int = 0) -> list[Waiting]:
        """Urgent reviews, then appeals from the oldest, then other reviews by their priority.

        An empty `kind` is any. A post that is both in review and appealed is listed once.
        """
        with self._database.read() as connection:
            return _first_listed(connection, kind, offset + limit)[offset:]

    def take_next(self, kind: str, reviewer: str) -> list[Waiting]:
        """Hold the first post, if there is one, that this reviewer has not skipped and no colleague holds."""
        with self._database.write([review_marks.LOCK]) as connection:
            for each in (found := _first_listed(connection, kind, 1, free_for=reviewer)):
                review_marks.hold(connection, each.uri, reviewer)
            return found

    def counts(self) -> dict[str, int]:
        """The number of waiting posts for each kind that has any."""
        by_kind = sa.select(_r.kind, sa.func.count()).where(_r.kind > IN_GROUP["kind"]).group_by(_r.kind)
        # Counting all reviews and subtracting the few that are not listed is much faster than filtering.
        few = sa.union(_APPEALED, sa.select(_r.uri).where(_IS_GROUP))
        unlisted = by_kind.where(_r.uri.in_(few), ~_is_listed())
        with self._database.read() as connection:
            appeals = connection.scalar(
                sa.select(sa.func.count(_a.uri.distinct())).where(_is_listed_appeal())
            )
            less = {row[0]: row[1] for row in connection.execute(unlisted)}
            counts = {kind: count - less.get(kind, 0) for kind, count in connection.execute(by_kind)}
        return {kind: count for kind, count in {APPEAL: appeals, **counts}.items() if count}

    def members(self, group: str, limit: int | None = None) -> list[str]:
        """The URIs of a group's posts that still wait."""
        query = sa.select(_r.uri).where(_r.group_id == group).order_by(_r.at, _r.uri)
        return [row.uri for row in self._database.rows(query.limit(limit))]

    def appeals(self, uri: str) -> list[Appeal]:
        """The newest first."""
        query = sa.select(_a.id, _a.cid, _a.at, _a.reason).where(_a.uri == uri, _OPEN_APPEAL)
        return list(map(Appeal._make, self._database.rows(query.order_by(_a.id.desc()).limit(APPEALS_SHOWN))))


def _first_listed(
    connection: sa.Connection, kind: str, limit: int, free_for: str | None = None
) -> list[Waiting]:
    first = sa.func.min(_a.at)
    appeals = sa.select(_a.uri, sa.literal(APPEAL), first).where(_is_listed_appeal())
    appeals = appeals.group_by(_a.uri).order_by(first)
    cases = sa.select(_r.uri, _r.kind, _r.at).where(_is_listed()).order_by(_r.rank, _r.at)
    if free_for:
        appeals = appeals.where(~review_marks.is_taken(_a.uri, free_for))
        cases = cases.where(~review_marks.is_taken(_r.uri, free_for))
    if kind:
        queries = [appeals if kind == APPEAL else cases.where(_r.kind == kind)]
    else:
        queries = [
            cases.where(_r.rank <= URGENT_OFFSET),
            appeals,
            cases.where(_r.rank > URGENT_OFFSET, _r.rank <= 0),
        ]
    found: list[Waiting] = []
    for query in queries:
        found += map(Waiting._make, connection.execute(query.limit(limit - len(found))))
    return found


def _is_listed() -> sa.ColumnElement[bool]:
    """A review of an appealed post is listed as the appeal, unless it is urgent."""
    member = reviews.alias()
    has_members = sa.exists().where(member.c.group_id == _r.uri)
    return ((_r.rank <= URGENT_OFFSET) | _r.uri.not_in(_APPEALED)) & (~_IS_GROUP | has_members)


def _is_listed_appeal() -> sa.ColumnElement[bool]:
    return _OPEN_APPEAL & _a.uri.not_in(sa.select(_r.uri).where(_r.rank <= URGENT_OFFSET))


def awaiting(case: Case | None) -> Decision | None:
    """What a person has to look at: the case's decision or, beside a label, another version's review."""
    if not (case and case.decision) or case.decision.verdict == "approve":
        return None
    if _is_only_dropped(case.decision) and not _reporters(case):
        return None
    if case.decision.verdict == "review" or case.decision.urgent:
        return case.decision
    return next(iter(open_reviews(list(map(merge, drafts_in_force(case).values())))), None)


def group_of(case: Case) -> str | None:
    """The group that a post waits with. A ruling on a group must not settle an urgent or labelled post."""
    review = awaiting(case)
    return review.group if review and not (review.urgent or standing(case.decision)) else None


def _is_only_dropped(decision: Decision) -> bool:
    """An overload drops several posts a second. They would bury those against which there is something."""
    return not decision.labels and {each.text for each in decision.justification.evidence} == {DROPPED}


def _reporters(case: Case) -> int:
    """How many accounts have made the reports that no ruling has settled."""
    claims = [claim for claim in case.claims if claim.source == REPORTS]
    versions = drafts_in_force(case).values() if claims else ()
    in_force = [draft.justification for drafts in versions for draft in drafts]
    return max((claim.order for claim in claims if claim.draft.justification in in_force), default=0)


def _priority(score: float, reporters: int) -> float:
    """The score, which each reporter raises towards 2. Two reporters put a post level with a score of 1."""
    return score + (2 - score) * reporters / (reporters + 2)


def _kind(decision: Decision) -> str:
    """The suspected label with the highest score, or else the cause of the review."""
    if decision.labels:
        return max(decision.labels, key=lambda label: label.score).val
    return decision.cause or "unsure"
