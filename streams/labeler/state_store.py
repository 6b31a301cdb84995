"""The labeler's single-row records, kept in the database so that commands and the server share them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import msgspec
import sqlalchemy as sa

from streams.events import Decision
from streams.storage.database import Database, upsert
from streams.storage.schema import labeler_notes

LOCK = "labeler"  # Held by every transaction that changes the outbox, the log or `State`.

Record = TypeVar("Record", bound=msgspec.Struct)


class Retraction(msgspec.Struct, frozen=True):
    """An operator's `retract`. It is stored, since labels that it covers may still be on the topic."""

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
    publisher: str | None = None  # The DID of the first `--publish`, and whether that went through Ozone.
    started_at: float | None = None  # The time of the first `--publish`.
    backfilled: bool = False  # A backfill has started.
    backfill_done: bool = False
    holds: dict[str, float] = {}  # Since when the breaker has held each value.
    norms_from: dict[str, float] = {}  # From when each value's baseline is measured. A release sets it.
    retractions: list[Retraction] = []


class Announced(msgspec.Struct):
    """The labeler's DID document and declaration as last fetched. A field is None until it has been."""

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
    """How far the log has been sent to Ozone, and how far Ozone's events have been read."""

    delivered_seq: int = 0
    read_from: float = 0.0
    read_ids: list[int] = []  # Of the events since `read_from`.
    refused: dict[str, dict[str, int]] = {}  # By URI and value, the `seq` of each label to send again.


# These names are stored, so they must not change when a class is renamed.
ROW_NAMES: dict[type, str] = {
    State: "State",
    Announced: "Announced",
    Heartbeat: "Pulse",
    OzoneProgress: "OzoneProgress",
}


def load(connection: sa.Connection, kind: type[Record]) -> Record:
    value = connection.scalar(sa.select(labeler_notes.c.value).where(labeler_notes.c.name == ROW_NAMES[kind]))
    return msgspec.json.decode(value, type=kind) if value else kind()


def save(connection: sa.Connection, record: msgspec.Struct) -> None:
    upsert(
        connection, labeler_notes, [{"name": ROW_NAMES[type(record)], "value": msgspec.json.encode(record)}]
    )


def read(database: Database, kind: type[Record]) -> Record:
    with database.read() as connection:
        return load(connection, kind)


def write(database: Database, record: msgspec.Struct) -> None:
    with database.write() as connection:
        save(connection, record)


@contextmanager
def changing(database: Database, kind: type[Record]) -> Iterator[tuple[sa.Connection, Record]]:
    """A transaction under the labeler's lock, at whose end the record is saved."""
    with database.write([LOCK]) as connection:
        record = load(connection, kind)
        yield connection, record
        save(connection, record)
