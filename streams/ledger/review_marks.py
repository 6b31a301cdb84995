"""What each reviewer is doing with a post, so that reviewers on any replica keep out of each other's way.

Every change is made under one lock, in the same transaction as the check that it depends on.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

import sqlalchemy as sa

from streams.errors import Misconfigured
from streams.storage.database import Database, upsert
from streams.storage.schema import review_marks
from streams.times import DAY_S

LOCK = "review marks"

State = Literal["open", "skipped", "saving", "ruled"]
LASTS_S: dict[State, float] = {
    "open": 600,
    "skipped": DAY_S / 2,
    "saving": 120,  # A ruling that is being saved. The mark is short, in case the replica dies meanwhile.
    "ruled": DAY_S,
}

_m = review_marks.c


class Mark(NamedTuple):
    uri: str
    reviewer: str
    cid: str  # The version that was ruled on. The other states are for any version.
    state: State
    at: float
    until: float
    labels: str | None = None  # Those of a ruling, separated by spaces. Earlier releases kept none.

    @property
    def is_ruling(self) -> bool:
        return self.state in ("saving", "ruled")


class RulingConflict(Misconfigured):
    """A colleague has made a ruling that this reviewer has not seen."""

    def __init__(self) -> None:
        super().__init__("someone else has just ruled on this post. Send yours again to overrule them")


def marks_on(database: Database, uri: str) -> list[Mark]:
    with database.read() as connection:
        return _load(connection, _m.uri == uri)


def rulings_by(database: Database, reviewer: str, since: float) -> list[Mark]:
    with database.read() as connection:
        return _load(connection, _m.reviewer == reviewer, _m.state == "ruled", _m.at >= since)


def hold(connection: sa.Connection, uri: str, reviewer: str) -> None:
    """Keep the post from colleagues, unless one of them holds it. The transaction must have `LOCK`."""
    if not _load(connection, _m.uri == uri, _m.state == "open", _m.reviewer != reviewer):
        _store(connection, uri, reviewer, "open")


def open_post(database: Database, uri: str, reviewer: str) -> None:
    with database.write([LOCK]) as connection:
        hold(connection, uri, reviewer)


def skip_post(database: Database, uri: str, reviewer: str) -> None:
    with database.write([LOCK]) as connection:
        _delete(connection, _m.uri == uri, _m.reviewer == reviewer, _m.state == "open")
        _store(connection, uri, reviewer, "skipped")


def release_posts(database: Database, reviewer: str) -> None:
    with database.write([LOCK]) as connection:
        _delete(connection, _m.reviewer == reviewer, _m.state == "open")


@contextmanager
def ruling(
    database: Database, uri: str, cid: str, reviewer: str, labels: Collection[str], *, seen: float, at: float
) -> Iterator[float]:
    """Send a ruling inside this block, with the time that it gives: `at`, or just after the last ruling.

    `seen` is the time of the last ruling that the reviewer was shown. Of two who rule at once, one gets
    `RulingConflict`. No clock decides that, so the replicas' clocks need not agree.
    """
    values, on_post = " ".join(sorted(labels)), _m.uri == uri
    with database.write([LOCK]) as connection:
        earlier = [mark for mark in _load(connection, on_post, _m.cid == cid) if mark.is_ruling]
        if any(mark.at > seen and mark.reviewer != reviewer for mark in earlier):
            raise RulingConflict
        at = round(max([at, *(mark.at + 0.001 for mark in earlier)]), 3)
        _store(connection, uri, reviewer, "saving", cid, at, values)
    saving = (_m.reviewer == reviewer) & (_m.state == "saving") & (_m.at == at)
    try:
        yield at
    except Exception:
        database.delete(review_marks, on_post, saving)
        raise
    with database.write([LOCK]) as connection:
        _delete(connection, on_post, saving | _m.state.in_(["open", "skipped"]))
        _store(connection, uri, reviewer, "ruled", cid, at, values)


def is_taken(uri: sa.ColumnElement[str], reviewer: str) -> sa.Exists:
    """True if this reviewer has skipped the post, or a colleague holds it."""
    state = sa.case((_m.reviewer == reviewer, "skipped"), else_="open")
    return sa.exists().where(_m.uri == uri, _m.state == state, _m.until > time.time())


def _load(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Mark]:
    """The marks that have not expired, the newest first."""
    query = review_marks.select().where(*conditions, _m.until > time.time()).order_by(_m.at.desc())
    return list(map(Mark._make, connection.execute(query)))


def _store(
    connection: sa.Connection,
    uri: str,
    reviewer: str,
    state: State,
    cid: str = "",
    at: float | None = None,
    labels: str | None = None,
) -> None:
    at = at or time.time()
    mark = Mark(uri, reviewer, cid, state, at, at + LASTS_S[state], labels)
    upsert(connection, review_marks, [mark._asdict()])


def _delete(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> None:
    connection.execute(review_marks.delete().where(*conditions))
