"""Dead letters, stored so that they can be listed and retried, and erased when their posts are deleted."""

from collections.abc import Iterable, Sequence

import msgspec
import sqlalchemy as sa

from streams.events import Claim, DeadLetter, Post, digest
from streams.ledger.archive import load_cases
from streams.storage.database import Database, delete_among, upsert
from streams.storage.schema import cases, dead_letters
from streams.times import DAY_S
from streams.topics import DEAD_LETTERS, TOPICS


def event_in(topic: str, payload: bytes) -> object:
    """Decode a dead letter's payload. Return None for a source's raw frame or a malformed event."""
    try:
        return TOPICS[topic].decode(payload) if topic in TOPICS else None
    except (msgspec.DecodeError, UnicodeError):
        return None


def store(database: Database, letters: Sequence[DeadLetter]) -> None:
    posts = [_post_in(letter) for letter in letters]
    uris = [post.uri if post else letter.key for letter, post in zip(letters, posts, strict=True)]
    with database.write([post.did for post in posts if post]) as connection:
        known = load_cases(connection, cases.c.uri, uris)
        rows = {
            (id := digest(letter.topic, letter.payload)[:12]): {
                "id": id,
                "uri": uri.replace("\0", "")[:2000],
                "at": letter.at,
                "letter": msgspec.msgpack.encode(letter),
            }
            for letter, uri in zip(letters, uris, strict=True)
            if uri not in known or not known[uri].deleted
        }
        upsert(connection, dead_letters, list(rows.values()))


def count(database: Database) -> int:
    return database.scalar(sa.select(sa.func.count()).select_from(dead_letters)) or 0


def newest(
    database: Database, limit: int, ids: Sequence[str] = (), uri: str | None = None
) -> dict[str, DeadLetter]:
    query = dead_letters.select().order_by(dead_letters.c.at.desc()).limit(limit)
    query = query.where(dead_letters.c.id.in_(ids)) if ids else query
    query = query.where(dead_letters.c.uri == uri) if uri else query
    return {row.id: DEAD_LETTERS.decode(row.letter) for row in database.rows(query)}


def every_id(database: Database) -> list[str]:
    return [row.id for row in database.rows(sa.select(dead_letters.c.id).order_by(dead_letters.c.at))]


def remove(database: Database, ids: Iterable[str]) -> None:
    with database.write() as connection:
        delete_among(connection, dead_letters.c.id, ids)


def expire(database: Database, now: float) -> None:
    database.delete(dead_letters, dead_letters.c.at < now - DEAD_LETTERS.retention_days * DAY_S)


def _post_in(letter: DeadLetter) -> Post | None:
    event = event_in(letter.topic, letter.payload)
    return event.post if isinstance(event, Claim) else event if isinstance(event, Post) else None
