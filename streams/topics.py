"""The one table of topics: what each carries, how it is keyed, who reads it and how long it is kept."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from streams.events import (
    Claim,
    Count,
    DeadLetter,
    Decision,
    Event,
    Label,
    Lifecycle,
    Post,
    PostVectors,
    Trend,
    Upload,
)

# A post's record alone may reach 1 MB, Kafka's default limit, so our topics are given a higher one.
MAX_MESSAGE_BYTES = 8 * 1024 * 1024


class Message(NamedTuple):
    topic: str
    key: str
    value: bytes


@dataclass(frozen=True)
class Topic:
    name: str
    carries: Any
    key: str  # The event's field, with dots for a nested one.
    partitions: int  # The most replicas that a reading pool can use.
    retention_days: int
    readers: tuple[str, ...] = ()
    public: bool = False  # Public topics are JSON. Internal ones are MessagePack, which holds embeddings.
    delay_s: float = field(default=0.0, kw_only=True)

    def message(self, event: Event) -> Message:
        encode = msgspec.json.encode if self.public else msgspec.msgpack.encode
        value = encode(event)
        if len(value) > MAX_MESSAGE_BYTES and not isinstance(event, DeadLetter):
            raise ValueError(f"an event of {len(value)} bytes is over the limit of {MAX_MESSAGE_BYTES}")
        return Message(self.name, self._key_of(event), value)

    def erasure(self, key: str) -> Message:
        """A message that makes the embedded bus delete the key's earlier messages. Kafka ignores it."""
        return Message(self.name, key, b"")

    @cached_property
    def decode(self) -> Callable[[bytes], Any]:
        if self.public:
            return msgspec.json.Decoder(self.carries).decode
        return msgspec.msgpack.Decoder(self.carries).decode

    @cached_property
    def _key_of(self) -> Callable[[Event], str]:
        return attrgetter(self.key)


class Routed(NamedTuple):
    """An event and the topic that it should go to."""

    topic: Topic
    event: Any

    def encode(self) -> Message:
        return self.topic.message(self.event)


# Work is keyed by URI, so that one busy author cannot pin one GPU. The ledger's inputs are keyed
# by DID and partitioned alike, so that one replica sees all that happens to an account.
UPLOADS = Topic("uploads", Upload, "id", 6, 3, ("uploads",), public=True)
BACKLOG = Topic("backlog", Post, "uri", 1, 3, ("backlog",))
MEDIA = Topic("media", Post, "uri", 24, 3, ("decode",))
RETRY = Topic("retry", Post, "uri", 12, 3, ("retry",), delay_s=5)
FRAMES = Topic("frames", Post, "uri", 24, 3, ("caption",))
POSTS = Topic("posts", Post, "uri", 12, 3, ("risk",))
ESCALATIONS = Topic("escalations", Post, "uri", 24, 3, ("actor",))
MEDIA_ESCALATIONS = Topic("media-escalations", Post, "uri", 24, 3, ("vision",))
EMBEDDINGS = Topic("embeddings", Post, "uri", 6, 1, ("trend",))
SKETCHES = Topic("sketches", PostVectors, "uri", 1, 1, ("discovery",))
VERDICTS = Topic("verdicts", Claim, "post.did", 12, 3, ("ledger",))
LIFECYCLE = Topic("lifecycle", Lifecycle, "did", 12, 3, ("ledger",))
DEAD_LETTERS = Topic("dead-letters", DeadLetter, "key", 1, 7, ("letters",))
LABELS = Topic("labels", Label, "uri", 6, 30, ("trend",), public=True)
JUSTIFICATIONS = Topic("justifications", Decision, "uri", 6, 7, public=True)
TRENDS = Topic("trends", Count | Trend, "id", 1, 7, public=True)

TOPICS = {topic.name: topic for topic in list(globals().values()) if isinstance(topic, Topic)}
READERS = {
    reader: [topic for topic in TOPICS.values() if reader in topic.readers]
    for each in TOPICS.values()
    for reader in each.readers
}
# Every consumer group whose backlog can be measured. The labeler is optional, so it is no pool.
GROUPS = READERS | {"labeler": [LABELS, JUSTIFICATIONS]}
# Each of these runs in the named pool's process, but with a loop of its own, so neither delays the other.
EXTRA_READERS = {
    "backlog": "decode",
    "retry": "decode",
    "uploads": "decode",
    "vision": "actor",
    "letters": "ledger",
    "discovery": "trend",
}
MEDIA_POOLS = ("uploads", "decode", "retry", "caption", "vision")
NETWORK_READERS = ("backlog", "retry")  # Only the network's posts wait here, and never files or uploads.


def first_topic(event: Post | Lifecycle | DeadLetter) -> Topic:
    """Where an event from a source starts. Text never queues behind media."""
    if isinstance(event, Post):
        return MEDIA if event.media or event.card_records else POSTS
    return DEAD_LETTERS if isinstance(event, DeadLetter) else LIFECYCLE


def admit(event: Post | Lifecycle | DeadLetter) -> Message:
    return first_topic(event).message(event)
