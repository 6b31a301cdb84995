"""What each Kafka user may do. The topic table says who reads; this says who writes."""

from typing import NamedTuple

from streams.topics import EXTRA_READERS, GROUPS, READERS, TOPICS
from workers.admin.tail import GROUP_PREFIX
from workers.pools.backlog import BacklogStage

# Whoever runs the worker loop may give an event up, and then sends its post to review.
_GIVING_UP = {"dead-letters", "verdicts"}
_OUTPUTS = {
    "decode": {"media", "retry", "frames", "posts"},
    "caption": {"media", "posts"},
    "risk": {"embeddings", "escalations", "media-escalations"},
    "actor": set(),
    "trend": {"sketches", "trends"},
    "ledger": {"labels", "justifications", "media"},
}
_WATCHED = {"decode": set(BacklogStage.watches)}
_WAITED_ON = {topic.name for topics in GROUPS.values() for topic in topics}  # `status` dates the oldest.


class Access(NamedTuple):
    reads: set[str]
    writes: set[str]
    joins: set[str]  # Groups. A name that ends in a dash is a prefix.
    watches: set[str]  # Groups whose lag it may see.


class Acl(NamedTuple):
    kind: str
    name: str
    operation: str


def _pool(name: str) -> Access:
    readers = {reader for reader in READERS if EXTRA_READERS.get(reader, reader) == name}
    reads = {topic.name for reader in readers for topic in READERS[reader]}
    return Access(reads, _OUTPUTS.get(name, set()) | _GIVING_UP, readers, _WATCHED.get(name, set()))


USERS = {
    "ingest": Access(set(), {"posts", "backlog", "media", "lifecycle", "dead-letters"}, set(), set()),
    "uploads": Access(set(), {"media"}, set(), set()),
    **{name: _pool(name) for name in READERS if name not in EXTRA_READERS},
    "labeler": Access({"labels", "justifications"}, {"posts", "media", *_GIVING_UP}, {"labeler"}, set()),
    "console": Access(_WAITED_ON, {"verdicts", *_OUTPUTS["ledger"]}, set(), set(GROUPS)),  # It also sweeps.
    "admin": Access(set(TOPICS), set(TOPICS), {*GROUPS, GROUP_PREFIX}, set()),
    "keda": Access(set(), set(), set(), set(READERS)),
    "consumer": Access({"labels", "justifications", "trends"}, set(), {"consumer", GROUP_PREFIX}, set()),
}


def acls(access: Access) -> list[Acl]:
    """Every process counts every topic's partitions when it starts. None may create or change one."""
    rights = [
        ("topic", TOPICS, "Describe"),
        ("topic", access.reads, "Read"),
        ("topic", access.writes, "Write"),
        ("group", access.joins, "Read"),
        ("group", access.watches, "Describe"),
    ]
    return sorted(Acl(kind, name, operation) for kind, names, operation in rights for name in names)
