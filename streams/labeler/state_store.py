"""The labeler's few small records, kept in the database so that commands and the server share them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import msgspec
import sqlalchemy as sa

from streams.events import Decision
from streams.storage.database import Database, upsert
from streams.storage.schema import labeler_notes

LOCK = "labeler"  # Its writers take turns.

Note = TypeVar("Note", bound=msgspec.Struct)


class Retraction(msgspec.Struct, frozen=True):
    """It is remembered, since some of what it covers may still be on the topic."""

    since: float
    until: float
    model: str | None = None
    policy: str | None = None
    label: str | None = None

    def covers(self, decided_at: float, claim: Decision | None) -> bool:
        models, policy = (claim.models.values(), claim.policy) if claim else ((), None)
        return (
            self.since <= decided_at <= self.until
            and self.model in (None, *models)
            and self.policy in (None, policy)
        )


class State(msgspec.Struct):
    publisher: str | None = None  # The DID, and the way, of the first `--publish`,
    started_at: float | None = None  # and its moment.
    backfilled: bool = False  # From the start of a backfill,
    backfill_done: bool = False  # and from its end.
    holds: dict[str, float] = {}  # Since when the breaker has held each value.
    norms_from: dict[str, float] = {}  # A release makes the new rate the norm.
    retractions: list[Retraction] = []


class Announced(msgspec.Struct):
    """What the network was last seen to say of this labeler. None: never seen."""

    did: str = ""
    key: str | None = None
    values: list[str] | None = None
    reason_types: list[str] | None = None


class Subscriber(msgspec.Struct):
    agent: str
    since: float
    cursor: int


class Heartbeat(msgspec.Struct):
    """What a running server tells `doctor`."""

    at: float = 0.0
    publishing: bool = False
    subscribers: list[Subscriber] = []
    future_cursor: int | None = None
    trouble: str | None = None


class OzoneProgress(msgspec.Struct):
    delivered_seq: int = 0
    read_from: float = 0.0
    read_ids: list[int] = []  # Of the events since `read_from`.


# These names are stored, so they must not change when a class is renamed.
ROW_NAMES: dict[type, str] = {
    State: "State",
    Announced: "Announced",
    Heartbeat: "Pulse",
    OzoneProgress: "OzoneProgress",
}


def load(connection: sa.Connection, kind: type[Note]) -> Note:
    value = connection.scalar(sa.select(labeler_notes.c.value).where(labeler_notes.c.name == ROW_NAMES[kind]))
    return msgspec.json.decode(value, type=kind) if value else kind()


def save(connection: sa.Connection, note: msgspec.Struct) -> None:
    upsert(connection, labeler_notes, [{"name": ROW_NAMES[type(note)], "value": msgspec.json.encode(note)}])


def read(database: Database, kind: type[Note]) -> Note:
    with database.read() as connection:
        return load(connection, kind)


def write(database: Database, note: msgspec.Struct) -> None:
    with database.write() as connection:
        save(connection, note)


@contextmanager
def changing(database: Database, kind: type[Note]) -> Iterator[tuple[sa.Connection, Note]]:
    """A transaction under the labeler's lock, at whose end the note is saved."""
    with database.write([LOCK]) as connection:
        note = load(connection, kind)
        yield connection, note
        save(connection, note)
