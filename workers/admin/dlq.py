"""Giving up on an event without losing it, or leaving its post undecided."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from streams.bus import Record
from streams.errors import Misconfigured
from streams.events import Claim, DeadLetter, Event, Evidence, Justification, Post, Ruling, Stage
from streams.ledger import dead_letters
from streams.topics import DEAD_LETTERS, EMBEDDINGS, TOPICS, VERDICTS, Message
from workers.runtime.resources import Resources

MAX_TEXT = 10_000
RETRY_AT_ONCE = 200


def give_up(pool: str, record: Record, error: str, detail: str, policy: str) -> list[Message]:
    """The dead letter and, if a post's verdict hung on the event, a claim that sends it to review."""
    topic = record.partition.topic
    cause = f"{error}: {detail[:MAX_TEXT]}".encode(errors="replace").decode()
    letter = DeadLetter(
        pool=pool, topic=topic, key=record.key, payload=record.value, cause=cause, at=time.time()
    )
    messages = [] if topic == DEAD_LETTERS.name else [DEAD_LETTERS.message(letter)]
    if post := _undecided_post(record):
        why = Justification(
            summary=f"The {pool} pool could not process this post.",
            evidence=(Evidence(kind="error", text=error),),
        )
        stage: Stage = "risk" if post.risk is None else "lite"
        ruling = Ruling(verdict="review", cause="unjudged", stage=stage, justification=why)
        messages.append(
            VERDICTS.message(Claim(post=_trimmed(post), source="failure", ruling=ruling, policy=policy))
        )
    return messages


def _undecided_post(record: Record) -> Post | None:
    event = dead_letters.event_in(record.partition.topic, record.value)
    if isinstance(event, Claim) and event.source in ("filter", "actor"):
        return event.post
    return event if isinstance(event, Post) and record.partition.topic != EMBEDDINGS.name else None


def _trimmed(post: Post) -> Post:
    """The post's size may be what failed. The dead letter has all of it."""
    media = tuple(replace(media, alt="", words=(), frames=()) for media in post.media)
    return replace(post, text=post.text[:MAX_TEXT], attached=(), tags=(), links=(), mentions=(), media=media)


def find(resources: Resources, ids: Sequence[str]) -> dict[str, DeadLetter]:
    found = dead_letters.newest(resources.database, len(ids), ids)
    if missing := [id for id in ids if id not in found]:
        raise Misconfigured(f"there is no dead letter {missing[0]}; `skysieve dlq` lists them")
    return found


async def retry_letters(resources: Resources, ids: Sequence[str]) -> tuple[int, int]:
    """Send each event again, as a new attempt. Give how many were sent, and how many could not be."""
    sent = 0
    async with resources.open_bus() as bus:
        for start in range(0, len(ids), RETRY_AT_ONCE):
            found = find(resources, ids[start : start + RETRY_AT_ONCE])
            messages = {id: message for id, letter in found.items() if (message := _again(letter))}
            await bus.send(list(messages.values()))
            dead_letters.remove(resources.database, messages)
            sent += len(messages)
    return sent, len(set(ids)) - sent


def _again(letter: DeadLetter) -> Message | None:
    event = dead_letters.event_in(letter.topic, letter.payload)
    if isinstance(event, Post):
        event = replace(event, attempt=event.attempt + 1, retries=0)
    return TOPICS[letter.topic].message(event) if isinstance(event, Event) else None
