"""The trend pool: applies the taught heads, and counts posts by label, tag and link domain.

It scales out. Discovery cannot, so each post is passed on to that lane as a sketch.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from urllib.parse import urlsplit

import structlog

from models.trends.embeddings import embeddings
from streams.atproto.syntax import did_of
from streams.events import Claim, Count, Label, Post, PostVectors, digest
from streams.times import DAY_S, to_the_second
from streams.topics import EMBEDDINGS, SKETCHES, TRENDS, VERDICTS, Message
from streams.trends.counts import Sighting, Subject, count, forget_counts
from streams.trends.matches import forget_matches
from workers.registry.trend_heads import TrendHeads
from workers.runtime.pool import Pool
from workers.runtime.resources import Resources

log = structlog.get_logger()

WINDOW_S = 300
SKETCHED_FRAMES = 8
MAX_VALUE = 253  # The longest host name. A tag has 64 graphemes at most.


class Trend(Pool):
    batch_size = 2000
    wait_s = 0.2

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._heads = TrendHeads(resources)
        self._refusing: set[str] = set()

    def process(self, events: Sequence[Post | Label]) -> list[Message]:
        posts = [event for event in events if isinstance(event, Post)]
        claims = self._claims(posts)
        while self._heads.refresh():
            claims = self._claims(posts)
        sketches = [SKETCHES.message(sketch(post)) for post in posts]
        return [*map(VERDICTS.message, claims), *sketches, *self._counts(events)]

    def maintain(self) -> None:
        database, now = self.resources.database, time.time()
        forget_counts(database, before=now - EMBEDDINGS.retention_days * DAY_S)
        forget_matches(database, before=now - self.resources.settings.archive_s)
        for name in sorted(self._refusing):
            log.warning("a head refuses another embedder's vectors; teach it again", head=name)
        self._refusing.clear()

    def _claims(self, posts: list[Post]) -> list[Claim]:
        claims = []
        self._heads.refresh()
        for head in self._heads.live:
            matches, refused = head.match(posts)
            claims += self._heads.claim(head, matches)
            if refused:
                self._refusing.add(head.name)
        return claims

    def _counts(self, events: Sequence[Post | Label]) -> list[Message]:
        totals = count(self.resources.database, (seen for event in events for seen in _sightings(event)))
        return [
            TRENDS.message(
                Count(
                    id=digest(*subject),
                    kind=subject.kind,
                    value=subject.value,
                    window_start=to_the_second(subject.window_start),
                    window_s=WINDOW_S,
                    posts=posts,
                    authors=authors,
                )
            )
            for subject, (posts, authors) in totals.items()
        ]


def sketch(post: Post) -> PostVectors:
    frames = embeddings(post, "media")
    chosen = [*embeddings(post, "text"), *frames[:: math.ceil(len(frames) / SKETCHED_FRAMES) or 1]]
    return PostVectors(
        uri=post.uri,
        author=int(digest(post.did)[:15], 16),
        seen_at=post.seen_at,
        risk=post.risk or 0,
        vectors=tuple((each.space.medium, each.space.embedder, each.vector) for each in chosen),
    )


def _sightings(event: Post | Label) -> Iterator[Sighting]:
    if isinstance(event, Label):
        if not event.neg:
            window = _window(datetime.fromisoformat(event.time).timestamp())
            author = did_of(event.uri)
            yield Sighting(Subject(window, "label", event.val), event.uri, author)
        return
    window = _window(event.seen_at)
    for tag in event.tags:
        yield Sighting(Subject(window, "tag", _plain(tag)), event.uri, event.did)
    for link in event.links:
        with suppress(ValueError):  # The author wrote it, so it need not be a URL.
            if host := urlsplit(link).hostname:
                yield Sighting(
                    Subject(window, "domain", _plain(host).removeprefix("www.")), event.uri, event.did
                )


def _window(moment: float) -> int:
    return int(moment // WINDOW_S * WINDOW_S)


def _plain(value: str) -> str:
    return value[:MAX_VALUE].casefold().replace("\0", "")
