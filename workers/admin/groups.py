"""A group of posts that is reviewed as one item: a repeating account's, or a pile-on."""

from collections.abc import Collection

import msgspec

from streams.errors import Misconfigured
from streams.events import Decision, Post
from streams.ledger.archive import Archive
from streams.ledger.groups import ruled_members
from streams.ledger.queries import ruled_at
from streams.ledger.review_queue import ReviewQueue
from streams.storage.database import Database


class GroupMember(msgspec.Struct):
    decision: Decision
    post: Post | None  # None once it has left the archive.
    ruled_at: float


def members_of(database: Database, group: str, limit: int | None = None) -> list[GroupMember]:
    """The posts that wait or, if none does, those that were ruled on, so that a mistake can be undone."""
    uris = ReviewQueue(database).members(group, limit) or ruled_members(database, group, limit)
    posts = Archive(database).posts(uris)
    members = [
        GroupMember(case.decision, posts.get(case.uri), ruled_at(case, case.decided_cid))
        for case in Archive(database).walk(uris)
        if case.decision
    ]
    if not members:
        raise Misconfigured(f"nothing is kept of the group {group}")
    return members


def may_cover(database: Database, uri: str, labels: Collection[str]) -> bool:
    """Nobody reads an appeal in ruling on a group. So such a ruling may grant one, but not turn it down."""
    return not (labels and ReviewQueue(database).appeals(uri))
