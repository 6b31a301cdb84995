"""Accounts as the subject of claims, and their deletions and takedowns, which may arrive in any order."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from streams.atproto.syntax import tid
from streams.events import Account, Post
from streams.revs import is_local
from streams.storage.database import select_among, upsert
from streams.storage.schema import deleted_accounts

_FIELD_OF_STATUS = {"deleted": "rev", "takendown": "takedown_rev"}


class AccountState(NamedTuple):
    """The revs of an account's latest deletion, takedown and reactivation."""

    rev: str = ""
    takedown_rev: str = ""
    active_rev: str = ""

    @property
    def deleted_up_to(self) -> str:
        """Posts up to this rev are deleted. An account that comes back undoes that, but not `forget`."""
        return self.rev if self.rev > self.active_rev or is_local(self.rev) else ""

    @property
    def taken_down(self) -> bool:
        return self.takedown_rev > self.active_rev


def account_subject(did: str, at: float) -> Post:
    """What a claim on an account is about: its conduct up to `at`. A later ruling settles the claim."""
    return Post(uri=did, cid="", did=did, rev=tid(at), seen_at=at)


def load_accounts(connection: sa.Connection, dids: Iterable[str]) -> dict[str, AccountState]:
    """Only accounts that were ever deleted or taken down have a state."""
    return {row.did: AccountState(*row[1:]) for row in select_among(connection, deleted_accounts.c.did, dids)}


def record_accounts(
    connection: sa.Connection, known: dict[str, AccountState], events: Sequence[Account]
) -> dict[str, AccountState]:
    """Apply the events to the states that are `known`, and save and return those that change."""
    changed: dict[str, AccountState] = {}
    for event in sorted(events, key=lambda event: event.active):
        state = changed.get(event.did) or known.get(event.did)
        field = (state and "active_rev") if event.active else _FIELD_OF_STATUS.get(event.status or "")
        if field and event.rev > getattr(state, field, ""):
            changed[event.did] = (state or AccountState())._replace(**{field: event.rev})
    upsert(connection, deleted_accounts, [{"did": did, **state._asdict()} for did, state in changed.items()])
    return changed
