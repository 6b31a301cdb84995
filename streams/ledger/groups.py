"""Posts that are reviewed as one group. The trend pool finds them, and learns here what people approved."""

from collections.abc import Iterable
from typing import NamedTuple, get_args

import sqlalchemy as sa

from streams.events import GroupKind
from streams.ledger.case import Case
from streams.storage.database import Database, upsert
from streams.storage.schema import activity
from streams.times import DAY_S

KEPT_S = 30 * DAY_S
_SOURCE = "behaviour:"
_c = activity.c


class Activity(NamedTuple):
    """A recent post, under the `key` of a text, link or parent that it may share with others."""

    uri: str
    key: str
    at: float
    rev: str
    cid: str
    did: str
    suspect: bool
    claimed: bool = False


def source_of(key: str) -> str:
    return _SOURCE + key


def group_kind(name: str) -> str | None:
    """The kind of group that this is the id of, if it is one."""
    kind, colon, _ = name.partition(":")
    return kind if colon and kind in get_args(GroupKind) else None


def record_rulings(connection: sa.Connection, changed: Iterable[Case], now: float) -> None:
    """Give each post of a group that a person ruled on rows of `activity` that have no time.

    One is under the group's id, to list its members. An approval adds one under the key that the post shared
    with the others, so that more copies raise no new group.
    """
    for case in changed:
        claims = [claim for claim in case.claims if claim.source.startswith(_SOURCE)]
        if claims and case.decision and case.decision.stage == "human":
            keys = case.groups
            if case.decision.verdict == "approve":
                keys |= {claim.source.removeprefix(_SOURCE) for claim in claims}
            rows = (Activity(case.uri, key, 0, case.rev, case.cid, case.did, False) for key in sorted(keys))
            connection.execute(activity.delete().where(_c.uri == case.uri, _c.at.is_(None)))
            upsert(
                connection,
                activity,
                [row._asdict() | {"at": None, "expires_at": now + KEPT_S} for row in rows],
            )


def ruled_members(database: Database, group: str, limit: int | None) -> list[str]:
    """The URIs of a group's posts that people have ruled on, the latest first."""
    query = sa.select(_c.uri).where(_c.key == group).order_by(_c.expires_at.desc(), _c.uri)
    return [row.uri for row in database.rows(query.limit(limit))]
