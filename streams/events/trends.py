"""What the trend pool counts and discovers."""

from typing import Literal

from streams.events.base import Event

Medium = Literal["text", "media"]


class Count(Event, frozen=True, kw_only=True, tag="count"):
    """Posts so far with one label, tag or link domain in one window. Keep the highest `posts` per `id`."""

    id: str
    kind: Literal["label", "tag", "domain"]
    value: str
    window_start: str
    window_s: int
    posts: int
    authors: int


class Trend(Event, frozen=True, kw_only=True, tag="trend"):
    """Similar posts with far more authors than in their own past. Keep the last event of each `id`."""

    id: str
    medium: Medium
    since: str
    until: str
    posts: int
    authors: int
    growth: float
    flagged: float
    risk: float
    harm: float
    words: tuple[str, ...]
    examples: tuple[str, ...]


class PostVectors(Event, frozen=True, kw_only=True):
    """A post without its words, on its way to the one replica that discovers trends."""

    uri: str
    author: int  # A hash: counting needs no names.
    seen_at: float
    risk: float
    vectors: tuple[tuple[Medium, str, bytes], ...]  # Each with the name of its embedder.
    timed: bool = True  # False for a row of a file, whose `seen_at` says only when it was read.
