"""The last hour's posts, by what they have in common. Replicas share the table, which has no content."""

import time
from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from streams.ledger.groups import Activity
from streams.storage.database import Database, upsert, values_table
from streams.storage.schema import activity

KEPT_S = 3600  # From when a row is written, so that a pool that lags still sees whole windows.
NEIGHBOURS = 500
EXPIRE_AT_ONCE = 5000

_c = activity.c
_ROWS = sa.select(*_c[Activity._fields])


def record_activity(database: Database, posts: Sequence[Activity]) -> None:
    """Call this before reading. Of two replicas that write at the same time, one then sees both's rows."""
    rows = [post._asdict() | {"expires_at": time.time() + KEPT_S} for post in sorted(posts)]
    with database.write() as connection:
        upsert(connection, activity, rows, "rev")  # A file's row gets a new rev when it is judged again.


def frequent_keys(database: Database, keys: Iterable[str], since: float, least: int) -> list[str]:
    """Those of the keys that have had at least so many suspect posts since then."""
    with database.read() as connection:
        key = values_table(connection, keys).c.value
        # This stops at the last post that is needed. A count would read every reply to a viral post.
        suspects = sa.select(_c.at).where(_c.key == key, _c.at >= since, _c.suspect)
        last_needed = suspects.offset(least - 1).limit(1).scalar_subquery()
        return list(connection.scalars(sa.select(key).where(last_needed.is_not(None))))


def around(database: Database, key: str, first: float, last: float, window_s: float) -> list[Activity]:
    """The key's posts from a window before `first` to a window after `last`, or only the nearest of them."""
    same = _ROWS.where(_c.key == key).limit(NEIGHBOURS)
    queries = (
        same.where(_c.at >= first - window_s, _c.at < first).order_by(_c.at.desc()),
        same.where(_c.at.between(first, last)).order_by(_c.at),
        same.where(_c.at > last, _c.at <= last + window_s).order_by(_c.at),
    )
    return [Activity._make(row) for query in queries for row in database.rows(query)]


def was_approved(database: Database, key: str) -> bool:
    """Whether a person lately approved a post of this key's group. See streams/ledger/groups.py."""
    return bool(database.scalar(sa.select(sa.exists().where(_c.key == key, _c.at.is_(None)))))


def mark_claimed(database: Database, posts: Sequence[Activity]) -> None:
    this = (_c.uri == sa.bindparam("post"), _c.key == sa.bindparam("signal"))
    with database.write() as connection:
        names = [{"post": post.uri, "signal": post.key} for post in sorted(posts)]
        connection.execute(activity.update().where(*this).values(claimed=True), names)


def expire_activity(database: Database, now: float) -> None:
    """Delete in steps, since SQLite keeps in memory each page that a statement changes."""
    expired = sa.select(_c.expires_at).where(_c.expires_at < now).order_by(_c.expires_at)
    while until := database.scalar(expired.offset(EXPIRE_AT_ONCE).limit(1)):
        database.delete(activity, _c.expires_at <= until)
    database.delete(activity, _c.expires_at < now)
