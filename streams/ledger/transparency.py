"""Monthly counts of what was decided, reported and appealed. They name no post or account, and never expire.

Each is added in the transaction that makes the change, so an event that comes again is not counted again.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from streams.events import Claim, Decision, Label
from streams.ledger.case import MACHINES, Case, standing
from streams.ledger.queries import ruled_at
from streams.ledger.review_queue import awaiting
from streams.storage.database import Database, among, select_among
from streams.storage.schema import reports, tallies

Figure = Literal[
    "decisions", "violations", "labels_applied", "labels_withdrawn", "reports", "appeals", "seconds"
]


class Tally(NamedTuple):
    """What is counted. For `seconds`, the `detail` is a duration, so that the rows form a histogram."""

    figure: Figure
    name: str
    detail: str = ""


_c = tallies.c
_COUNTS = _c[*Tally._fields, "count"]


def month_of(moment: float) -> str:
    return time.strftime("%Y-%m", time.gmtime(moment))


def add(connection: sa.Connection, moment: float, counted: Iterable[Tally]) -> None:
    """Rows are only appended, so that no replica waits for another's transaction."""
    _append(connection, month_of(moment), Counter(counted))


def compact(connection: sa.Connection) -> None:
    """Sum the rows that count the same thing. A row that is not committed yet waits for next time."""
    repeated = sa.select(_c.month).group_by(_c.month, *_c[Tally._fields]).having(sa.func.count() > 1)
    for month in set(connection.scalars(repeated)):
        rows = connection.execute(tallies.delete().where(_c.month == month).returning(*_COUNTS))
        _append(connection, month, _summed(rows))


def read_month(database: Database, month: str) -> Counter[Tally]:
    return _summed(database.rows(sa.select(*_COUNTS).where(_c.month == month)))


def of_events(events: Sequence[Decision | Label]) -> Iterator[Tally]:
    """Count what one change of a case publishes."""
    decision = next((event for event in events if isinstance(event, Decision)), None)
    by = "person" if decision and decision.stage == "human" else "machine"
    for event in events:
        if isinstance(event, Decision):
            yield Tally("decisions", event.verdict, by)
            yield from (Tally("violations", val, by) for val in standing(event))
        elif not event.neg:
            yield Tally("labels_applied", event.val, by)
        else:
            decided = decision and decision.id == event.decision
            yield Tally("labels_withdrawn", event.val, by if decided else "removal")


def of_actions(
    connection: sa.Connection,
    claims: Sequence[Claim],
    before: Mapping[str, Case],
    after: Mapping[str, Case],
    now: float,
) -> list[Tally]:
    """How long each new label and ruling took. They also answer the reports and appeals made before them."""
    arrivals = {c.post.uri: c.post.seen_at for c in claims if c.source in MACHINES and not c.post.attempt}
    rulings = {c.post.uri: ruled_at(after[c.post.uri], c.post.cid) for c in claims if c.source == "human"}
    old = {uri: set(standing(case.decision)) for uri, case in before.items()}
    labelled = {uri for uri, case in after.items() if standing(case.decision).keys() - old.get(uri, set())}
    counted = [
        _took("arrival_to_label", now - arrivals[uri]) for uri in labelled & arrivals.keys() - rulings.keys()
    ]
    for uri, at in rulings.items():
        if awaiting(before.get(uri)) and not awaiting(after[uri]) and not after[uri].deleted:
            counted.append(_took("review_to_ruling", at - _in_review_since(before[uri])))
    answered = []
    for report in select_among(connection, reports.c.uri, labelled | rulings.keys()):
        at = rulings.get(report.uri, 0 if report.appeal else now)
        if not report.answered and report.at <= at:
            answered.append(report.id)
            counted.append(_took("appeal_to_ruling" if report.appeal else "report_to_action", at - report.at))
            if report.appeal:
                counted.append(Tally("appeals", _outcome(old.get(report.uri, set()), after[report.uri])))
    for these in among(reports.c.id, answered):
        connection.execute(reports.update().where(these).values(answered=True))
    return counted


def _append(connection: sa.Connection, month: str, counts: Counter[Tally]) -> None:
    if rows := [{"month": month, **tally._asdict(), "count": count} for tally, count in counts.items()]:
        connection.execute(tallies.insert(), rows)


def _summed(rows: Iterable[Sequence[Any]]) -> Counter[Tally]:
    totals = Counter[Tally]()
    for *tally, count in rows:
        totals[Tally._make(tally)] += count
    return totals


def _outcome(appealed: set[str], case: Case) -> str:
    if not appealed:
        return "no_label"
    return "overturned" if appealed - standing(case.decision).keys() else "upheld"


def _in_review_since(case: Case) -> float:
    """More reports, or a second opinion, revise a review without restarting it."""
    steps = list(takewhile(lambda step: step.verdict == "review", reversed(case.history)))
    return (steps or case.history)[-1].at


def _took(name: str, seconds: float) -> Tally:
    """Two significant digits keep the histogram small."""
    return Tally("seconds", name, f"{max(round(seconds, 2), 0):.2g}")
