"""Users' reports, which wait to be judged again, and authors' appeals, which wait for a person."""

from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa

from streams.storage.database import Database, among
from streams.storage.schema import reports
from streams.times import DAY_S

HOUR_S = 3600
KEPT_S = 30 * DAY_S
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
    cid: str
    reporter: str
    at: float
    appeal: bool
    reason: str
    id: int = 0


_REPORTS = sa.select(*(_c[name] for name in Report._fields))


def file_report(database: Database, report: Report, token: str) -> int:
    """Store it, and return its id. Only an appeal's reason is kept, since no one reads a report's."""
    last_hour = sa.select(sa.func.count()).where(_c.at > report.at - HOUR_S, _c.appeal == report.appeal)
    with database.write(["reports"]) as connection:
        if connection.scalar(sa.select(sa.exists().where(_c.token == token))):
            raise TokenReused
        by_reporter = connection.scalar(last_hour.where(_c.reporter == report.reporter)) or 0
        if by_reporter >= PER_REPORTER_PER_HOUR or (connection.scalar(last_hour) or 0) >= PER_HOUR:
            raise RateLimited
        # A post is judged again at most once a day, or reporters could retry until a model errs.
        same = (_c.uri == report.uri, ~_c.appeal, _c.at > report.at - DAY_S)
        due = report.appeal or not connection.scalar(sa.select(sa.exists().where(*same)))
        row = report._asdict() | {"token": token, "due_at": report.at if due else None}
        row["reason"] = report.reason if report.appeal else ""
        del row["id"]
        return int(connection.execute(reports.insert().returning(_c.id), row).scalar_one())


def due_reports(database: Database, now: float, limit: int) -> list[Report]:
    query = _REPORTS.where(_c.due_at <= now, ~_c.appeal).order_by(_c.due_at).limit(limit)
    return list(map(Report._make, database.rows(query)))


def reschedule(database: Database, id: int, due_at: float | None) -> None:
    """A `due_at` of None closes the report."""
    database.execute(reports.update().where(_c.id == id).values(due_at=due_at))


def open_appeals(database: Database) -> list[Report]:
    return list(map(Report._make, database.rows(_REPORTS.where(_OPEN, _c.appeal).order_by(_c.id))))


def close_appeals(database: Database, uris: Iterable[str], up_to: int | None = None) -> None:
    """The post was ruled on, or deleted. The author's words are erased. Appeals whose id is above `up_to`
    stay open, since the reviewer has not read them."""
    read = _c.appeal if up_to is None else _c.appeal & (_c.id <= up_to)
    for these in among(_c.uri, uris):
        database.execute(reports.update().where(these, read).values(due_at=None, reason=""))


def expire_reports(database: Database, now: float) -> None:
    database.delete(reports, _c.at < now - KEPT_S, ~_OPEN)
