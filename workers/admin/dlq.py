"""Finding dead letters, and sending their events again."""

from collections.abc import Sequence

from msgspec.structs import replace

from streams.bus import Bus
from streams.errors import Misconfigured
from streams.events import DeadLetter, Event, Post
from streams.ledger import dead_letters
from streams.storage.database import Database
from streams.topics import TOPICS, Message

RETRY_AT_ONCE = 200


def find(database: Database, ids: Sequence[str]) -> dict[str, DeadLetter]:
    found = dead_letters.newest(database, len(ids), ids)
    if missing := [id for id in ids if id not in found]:
        raise Misconfigured(f"there is no dead letter {missing[0]}; `skysieve dlq` lists them")
    return found


async def retry_letters(database: Database, bus: Bus, ids: Sequence[str]) -> int:
    """Send each event again, as a new attempt. Give how many were sent."""
    sent = 0
    for start in range(0, len(ids), RETRY_AT_ONCE):
        found = find(database, ids[start : start + RETRY_AT_ONCE])
        messages = {id: message for id, letter in found.items() if (message := _again(letter))}
        await bus.send(list(messages.values()))
        dead_letters.remove(database, messages)
        sent += len(messages)
    return sent


def _again(letter: DeadLetter) -> Message | None:
    event = dead_letters.event_in(letter.topic, letter.payload)
    if isinstance(event, Post):
        event = replace(event, attempt=event.attempt + 1, retries=0)
    return TOPICS[letter.topic].message(event) if isinstance(event, Event) else None
