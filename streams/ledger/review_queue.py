"""The review queue: cases in review, open appeals, and which reviewer is handling each.

The ledger updates the table `reviews` in the transaction that changes a case, so the two always agree.
"""

import time
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

import sqlalchemy as sa

from streams.events import Decision
from streams.ledger.case import Case, drafts_in_force
from streams.ledger.drafts import merge, open_reviews
from streams.storage.database import Database, delete_among, upsert
from streams.storage.schema import reports, review_marks, reviews
from streams.times import DAY_S
from streams.topics import VERDICTS

APPEAL = "Appeal"  # The other kinds are labels and causes, which are all in lower case.
APPEALS_SHOWN = 10
URGENT = -2  # Added to the rank, which is otherwise the negated score. The lowest rank is first.

State = Literal["open", "skipped", "ruled"]
# How long each mark lasts. A "ruled" mark hides its post for as long as the ruling can wait on the bus,
# so that the post returns to the queue if the ruling is lost.
LASTS_S: dict[State, float] = {"open": 600, "skipped": DAY_S / 2, "ruled": VERDICTS.retention_days * DAY_S}

_r, _m, _a = reviews.c, review_marks.c, reports.c
_OPEN_APPEAL = (_a.due_at >= 0) & _a.appeal


class Waiting(NamedTuple):
    uri: str
    kind: str
    at: float


class Mark(NamedTuple):
    uri: str
    reviewer: str
    cid: str
    state: State
    at: float
    until: float


class Appeal(NamedTuple):
    cid: str
    at: float
    reason: str


def update(
    connection: sa.Connection, before: Mapping[str, Case], changed: Iterable[Case], until: float
) -> None:
    """Add, update or remove the queue's rows for the cases that changed."""
    rows, left = [], []
    for case in changed:
        if decision := awaiting(case):
            rank = (URGENT if decision.urgent else 0) - (decision.score or 0)
            names = {"uri": case.uri, "cid": case.decided_cid, "kind": _kind(decision)}
            rows.append({**names, "rank": rank, "at": case.history[-1].at, "expires_at": until})
        elif awaiting(before.get(case.uri)):
            left.append(case.uri)
    upsert(connection, reviews, rows)
    delete_among(connection, _r.uri, left)


class ReviewQueue:
    def __init__(self, database: Database) -> None:
        self._database = database

    def waiting(
        self, kind: str, limit: int, offset: int = 0, *, free_for: str | None = None
    ) -> list[Waiting]:
        """Urgent reviews, then appeals from the oldest, then other reviews from the likeliest violation.

        An empty `kind` is any. `free_for` leaves out what this reviewer skipped or another has open.
        """
        now, first = time.time(), sa.func.min(_a.at)
        appeals = sa.select(_a.uri, sa.literal(APPEAL), first).where(_OPEN_APPEAL)
        appeals = appeals.group_by(_a.uri).order_by(first)
        cases = sa.select(_r.uri, _r.kind, _r.at).where(~_ruled(now)).order_by(_r.rank, _r.at)
        if free_for:
            appeals = appeals.where(~_taken(_a.uri, free_for, now))
            cases = cases.where(~_taken(_r.uri, free_for, now))
        if kind:
            queries = [appeals if kind == APPEAL else cases.where(_r.kind == kind)]
        else:
            urgent = sa.select(_r.uri).where(_r.rank <= URGENT, ~_ruled(now))
            queries = [
                cases.where(_r.rank <= URGENT),
                appeals.where(_a.uri.not_in(urgent)),
                cases.where(_r.rank > URGENT, _r.uri.not_in(sa.select(_a.uri).where(_OPEN_APPEAL))),
            ]
        found: list[Waiting] = []
        for query in queries:
            found += map(Waiting._make, self._database.rows(query.limit(offset + limit - len(found))))
        return found[offset:]

    def counts(self) -> dict[str, int]:
        """The number of waiting posts for each kind that has any."""
        by_kind = sa.select(_r.kind, sa.func.count()).group_by(_r.kind)
        answered = by_kind.where(_r.uri.in_(sa.select(_m.uri)), _ruled(time.time()))
        with self._database.read() as connection:
            appeals = connection.scalar(sa.select(sa.func.count(_a.uri.distinct())).where(_OPEN_APPEAL))
            less = {row[0]: row[1] for row in connection.execute(answered)}
            counts = {kind: count - less.get(kind, 0) for kind, count in connection.execute(by_kind)}
        return {kind: count for kind, count in {APPEAL: appeals, **counts}.items() if count}

    def appeals(self, uri: str) -> list[Appeal]:
        query = sa.select(_a.cid, _a.at, _a.reason).where(_a.uri == uri, _OPEN_APPEAL)
        return list(map(Appeal._make, self._database.rows(query.order_by(_a.id.desc()).limit(APPEALS_SHOWN))))

    def mark(self, uri: str, cid: str, reviewer: str, state: State, at: float | None = None) -> None:
        """Record what a reviewer did. Each has one post open at a time, and a "ruled" mark is not undone."""
        now = at or time.time()
        own = _m.reviewer == reviewer
        ruled = sa.exists().where(own, _m.uri == uri, _m.cid == cid, _m.state == "ruled", _m.until > now)
        with self._database.write() as connection:
            connection.execute(review_marks.delete().where(own, _m.state == "open"))
            if state == "ruled" or not connection.scalar(sa.select(ruled)):
                mark = Mark(uri, reviewer, cid, state, now, now + LASTS_S[state])
                upsert(connection, review_marks, [mark._asdict()])

    def marks(self, uri: str) -> list[Mark]:
        return self._marks(_m.uri == uri)

    def rulings_of(self, reviewer: str, since: float) -> list[Mark]:
        return self._marks((_m.reviewer == reviewer) & (_m.state == "ruled") & (_m.at >= since))

    def _marks(self, these: sa.ColumnElement[bool]) -> list[Mark]:
        """The newest first."""
        query = review_marks.select().where(these, _m.until > time.time()).order_by(_m.at.desc())
        return list(map(Mark._make, self._database.rows(query)))


def _ruled(now: float) -> sa.Exists:
    """True if a reviewer has ruled since the review opened. The ledger may not have the ruling yet."""
    same = _m.uri == _r.uri, _m.cid == _r.cid
    return sa.exists().where(*same, _m.state == "ruled", _m.at >= _r.at, _m.until > now)


def _taken(uri: sa.ColumnElement[str], reviewer: str, now: float) -> sa.Exists:
    state = sa.case((_m.reviewer == reviewer, "skipped"), else_="open")
    return sa.exists().where(_m.uri == uri, _m.state == state, _m.until > now)


def awaiting(case: Case | None) -> Decision | None:
    """What a person has to look at: the case's decision or, beside a label, another version's review."""
    if not (case and case.decision) or case.decision.verdict == "approve":
        return None
    if case.decision.verdict == "review" or case.decision.urgent:
        return case.decision
    return next(iter(open_reviews(list(map(merge, drafts_in_force(case).values())))), None)


def _kind(decision: Decision) -> str:
    """The suspected label with the highest score, or else the cause of the review."""
    if decision.judged and decision.labels:
        return max(decision.labels, key=lambda label: label.score).val
    return decision.cause or "unsure"
