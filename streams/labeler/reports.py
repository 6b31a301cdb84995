"""Users' reports, which are forwarded to the review queue, and authors' appeals, which wait for a person."""

from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa

from streams.atproto.syntax import did_of
from streams.ledger import retention, transparency
from streams.ledger.transparency import Tally
from streams.storage.database import Database, among
from streams.storage.schema import reports
from streams.times import DAY_S

HOUR_S = 3600
SHOWN = 100
PER_REPORTER_PER_HOUR = 30
PER_HOUR = 5000  # Reports and appeals are counted apart, so that a flood of one does not block the other.

_c = reports.c
_OPEN = _c.due_at.is_not(None)


class TokenReused(Exception):
    """The token was used before."""


class RateLimited(Exception):
    """A rate limit is spent."""


class Report(NamedTuple):
    uri: str
    cid: str  # Empty for an account.
    reporter: str
    at: float
    appeal: bool
    reason: str  # The reporter's own words.
    reason_type: str = "other"  # A short name from reasons.py.
    id: int = 0


_REPORTS = sa.select(*(_c[name] for name in Report._fields))


def file_report(database: Database, report: Report, token: str, *, limited: bool = True) -> int:
    """Store and count it, and return its id."""
    last_hour = sa.select(sa.func.count()).where(_c.at > report.at - HOUR_S, _c.appeal == report.appeal)
    limits = {last_hour.where(_c.reporter == report.reporter): PER_REPORTER_PER_HOUR, last_hour: PER_HOUR}
    with database.write(["reports", did_of(report.uri), report.reporter]) as connection:
        if connection.scalar(sa.select(sa.exists().where(_c.token == token))):
            raise TokenReused
        if limited and any((connection.scalar(count) or 0) >= limit for count, limit in limits.items()):
            raise RateLimited
        row = report._asdict() | {"token": token, "due_at": report.at}
        del row["id"]
        id = int(connection.execute(reports.insert().returning(_c.id), row).scalar_one())
        tally = Tally("appeals", "filed") if report.appeal else Tally("reports", report.reason_type)
        transparency.add(connection, report.at, [tally])
        retention.erase_late_report(connection, report.uri, report.reporter, report.at)
        return id


def reports_on(database: Database, uri: str) -> list[Report]:
    """The newest reports of a post, a profile or an account, without its appeals."""
    query = _REPORTS.where(_c.uri == uri, ~_c.appeal).order_by(_c.id.desc()).limit(SHOWN)
    return list(map(Report._make, database.rows(query)))


def new_reports(database: Database, uri: str, since: float) -> list[sa.Row[tuple[str, str, float]]]:
    """The `reporter`, `reason_type` and `at` of the reports by those who first reported a version since then.

    So nobody can bring a subject back to the queue by reporting it again.
    """
    earlier = reports.alias()
    same = (earlier.c[name] == _c[name] for name in ("uri", "cid", "reporter", "appeal"))
    first = ~sa.exists().where(*same, earlier.c.id < _c.id)
    query = sa.select(_c.reporter, _c.reason_type, _c.at).where(
        _c.uri == uri, ~_c.appeal, _c.at > since, first
    )
    return list(database.rows(query))


def is_reported(database: Database, uri: str, by: float) -> bool:
    """Whether a report that was made by then still waits for an answer."""
    unanswered = sa.exists().where(_c.uri == uri, ~_c.appeal, ~_c.answered, _c.at <= by)
    return bool(database.scalar(sa.select(unanswered)))


def is_first_of_day(database: Database, report: Report) -> bool:
    earlier = sa.exists().where(
        _c.uri == report.uri, ~_c.appeal, _c.id < report.id, _c.at > report.at - DAY_S
    )
    return not database.scalar(sa.select(earlier))


def due_reports(database: Database, now: float, limit: int) -> list[Report]:
    query = _REPORTS.where(_c.due_at <= now, ~_c.appeal).order_by(_c.due_at).limit(limit)
    return list(map(Report._make, database.rows(query)))


def reschedule(database: Database, ids: Iterable[int], due_at: float | None) -> None:
    """A `due_at` of None closes the reports."""
    database.execute(reports.update().where(_c.id.in_(ids)).values(due_at=due_at))


def open_appeals(database: Database) -> list[Report]:
    return list(map(Report._make, database.rows(_REPORTS.where(_OPEN, _c.appeal).order_by(_c.id))))


def close_appeals(database: Database, uris: Iterable[str], up_to: int | None = None) -> None:
    """The post was ruled on, or deleted. The author's words are erased. Appeals whose id is above `up_to`
    stay open, since the reviewer has not read them."""
    read = _c.appeal if up_to is None else _c.appeal & (_c.id <= up_to)
    for these in among(_c.uri, uris):
        database.execute(reports.update().where(these, read).values(due_at=None, reason=""))
