"""Cutting down an event that a broker refuses for its size, so that it does not block the ones behind it."""

from typing import Any

import msgspec

from streams.topics import TOPICS, Message

TOO_LARGE = "it is too large for the Kafka topic, so part of it was left out"
WHOLE = ("uri", "cid", "did", "id", "key", "stored", "labels")  # Fields that must not be cut.


def shrink(message: Message, limit: int) -> Message:
    """Shorten the event's longest texts and lists until it has under `limit` bytes.

    A post in it gets an `error`, so it is never approved. A dead letter loses its payload.
    """
    codec = msgspec.json if TOPICS[message.topic].public else msgspec.msgpack
    event = codec.decode(message.value)
    if "seen_at" in (post := event.get("post", event)):
        post["error"] = TOO_LARGE
    for characters in (100_000, 10_000, 1000, 100):
        value = codec.encode(_cut(event, characters))
        if len(value) < limit:
            return message._replace(value=value)
    raise ValueError(f"an event of {len(message.value)} bytes is too large for the topic {message.topic}")


def _cut(value: Any, characters: int) -> Any:
    if isinstance(value, dict):
        return {name: item if name in WHOLE else _cut(item, characters) for name, item in value.items()}
    if isinstance(value, list):
        return [_cut(item, characters) for item in value[: characters // 100]]
    if isinstance(value, bytes):  # Part of a payload is of no use. Embeddings are smaller than this.
        return value if len(value) <= 10_000 else b""
    return value[:characters] if isinstance(value, str) else value
