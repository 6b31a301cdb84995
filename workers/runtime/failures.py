"""Turns a failed event into a dead letter, unless so many fail that the set-up is probably at fault."""

import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from streams.bus import Record
from streams.errors import Unavailable
from streams.events import Claim, DeadLetter, Evidence, Justification, Post, Ruling, StageName
from streams.ledger.dead_letters import event_in
from streams.topics import DEAD_LETTERS, EMBEDDINGS, VERDICTS, Message

MAX_TEXT = 10_000
RECENT_EVENTS, RECENT_S = 20, 600
MIN_FAILURES = 10


class Failure(NamedTuple):
    record: Record
    error: str
    detail: str


class FailureRate:
    """A circuit breaker. When most recent events fail, the set-up is more likely broken than they are."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, bool]] = deque(maxlen=RECENT_EVENTS)

    def check(self, events: int, failures: Sequence[Failure]) -> None:
        """Raise `Unavailable` if this batch should wait, rather than have its failures dead-lettered.

        Old failures are forgotten, so that a few bad events in a row cannot block a pool for good.
        """
        # A message that cannot be decoded is at fault whatever the set-up.
        failed = sum(
            event_in(each.record.partition.topic, each.record.value) is not None for each in failures
        )
        now, batch = time.monotonic(), [False] * (events - failed) + [True] * failed
        earlier = [bad for at, bad in self._recent if at > now - RECENT_S]
        window = [*earlier, *batch][-max(events, RECENT_EVENTS) :]
        if failed and sum(window) >= MIN_FAILURES and sum(window) > len(window) / 2:
            raise Unavailable(
                f"{sum(window)} of the last {len(window)} events failed with {failures[-1].error},"
                " so they are kept until the cause is fixed"
            )
        self._recent.extend((now, bad) for bad in sorted(batch, reverse=True)[-RECENT_EVENTS:])


def give_up(pool: str, failure: Failure, policy: str) -> list[Message]:
    """The dead letter and, if a post's verdict depended on the event, a claim that sends it to review."""
    record, error, detail = failure
    topic = record.partition.topic
    cause = f"{error}: {detail[:MAX_TEXT]}".encode(errors="replace").decode()
    letter = DeadLetter(
        pool=pool, topic=topic, key=record.key, payload=record.value, cause=cause, at=time.time()
    )
    messages = [] if topic == DEAD_LETTERS.name else [DEAD_LETTERS.message(letter)]
    if post := _undecided_post(record):
        messages.append(VERDICTS.message(unjudged(post, pool, error, policy)))
    return messages


def unjudged(post: Post, pool: str, error: str, policy: str) -> Claim:
    """The claim that sends a post to review because a pool failed on it."""
    why = Justification(
        summary=f"The {pool} pool could not process this post.",
        evidence=(Evidence(kind="error", text=error),),
    )
    stage: StageName = "risk" if post.risk is None else "lite"
    ruling = Ruling(verdict="review", cause="unjudged", stage=stage, justification=why)
    return Claim(post=_trimmed(post), source="failure", ruling=ruling, policy=policy)


def _undecided_post(record: Record) -> Post | None:
    event = event_in(record.partition.topic, record.value)
    if isinstance(event, Claim) and event.source in ("filter", "actor"):
        return event.post
    return event if isinstance(event, Post) and record.partition.topic != EMBEDDINGS.name else None


def _trimmed(post: Post) -> Post:
    """The post's size may have caused the failure. The dead letter keeps all of it."""
    media = tuple(replace(media, alt="", words=(), links=(), frames=()) for media in post.media)
    post = replace(post, attached=(), tags=(), links=(), link_texts=(), mentions=(), parent_text=None)
    return replace(post, text=post.text[:MAX_TEXT], media=media)
