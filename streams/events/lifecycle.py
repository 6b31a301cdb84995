"""What happens to a post or an account after it is created."""

from streams.events.base import Event


class Edit(Event, frozen=True, kw_only=True, tag="edit"):
    uri: str
    did: str
    rev: str
    cid: str
    sampled: bool = True  # See `Delete`.


class Delete(Event, frozen=True, kw_only=True, tag="delete"):
    uri: str
    did: str
    rev: str
    sampled: bool = True  # If not, ingest never admitted the post, so only a report can have it judged.


class Account(Event, frozen=True, kw_only=True, tag="account"):
    did: str
    rev: str  # The event's time as a TID, so that it is ordered among the account's posts.
    active: bool
    status: str | None = None


Lifecycle = Edit | Delete | Account
