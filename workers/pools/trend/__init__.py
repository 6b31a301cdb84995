"""The trend pool: applies taught heads, finds repeats and pile-ons, and counts labels, tags and domains.

It can have many replicas. Discovery runs on only one, so it is sent nothing but each post's vectors.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from urllib.parse import urlsplit

import structlog

from models.trends.embeddings import embeddings
from streams.atproto.syntax import did_of
from streams.events import Claim, Count, Label, Post, PostVectors, digest
from streams.ledger.archive import Archive
from streams.storage.database import Database
from streams.times import DAY_S, to_the_second
from streams.topics import EMBEDDINGS, SKETCHES, TRENDS, VERDICTS, Routed
from streams.trends.activity import expire_activity
from streams.trends.counts import CountKey, Occurrence, count, expire_counts
from streams.trends.matches import expire_matches
from workers.pools.ingest.rows import FILE_ORIGIN
from workers.pools.trend.behaviour import BehaviourDetector
from workers.pools.trend.claims import claim_matches
from workers.registry.snapshot import Snapshot
from workers.resources import Resources
from workers.runtime.stage import Stage

log = structlog.get_logger()

WINDOW_S = 300
MAX_FRAME_VECTORS = 8
MAX_VALUE = 253  # The longest host name. A tag has 64 graphemes at most.


class TrendStage(Stage[Post | Label]):
    batch_size = 6000  # On SQLite, each of its three writes may wait for a whole batch of the ledger.
    wait_s = 0.2

    def __init__(self, database: Database, snapshot: Callable[[], Snapshot], archive_s: float) -> None:
        self._database, self._snapshot, self._archive_s = database, snapshot, archive_s
        self._behaviour = BehaviourDetector(database)
        self._refusing: set[str] = set()  # The heads that met vectors from another embedder.

    def __call__(self, events: Sequence[Post | Label], now: Snapshot) -> list[Routed]:
        posts = [event for event in events if isinstance(event, Post)]
        claims = self._claims(posts, now)
        # A head may have been retired meanwhile. See `claim_matches`.
        while (latest := self._snapshot()).trend_heads.by_name != now.trend_heads.by_name:
            now, claims = latest, self._claims(posts, latest)
        claims += self._behaviour.claims(posts, now.policy)
        return [
            *(Routed(VERDICTS, claim) for claim in claims),
            *(Routed(SKETCHES, vectors_of(post)) for post in posts if not post.replayed),
            *(Routed(TRENDS, total) for total in self._counts(events)),
        ]

    def delivered(self) -> None:
        self._behaviour.delivered()

    def maintain(self) -> None:
        expire_activity(self._database, time.time())
        expire_counts(self._database, before=time.time() - EMBEDDINGS.retention_days * DAY_S)
        expire_matches(self._database, before=time.time() - self._archive_s)
        for name in sorted(self._refusing):
            log.warning("a head refuses another embedder's vectors; teach it again", head=name)
        self._refusing.clear()

    def _claims(self, posts: list[Post], now: Snapshot) -> list[Claim]:
        claims = []
        for head in now.trend_heads.live:
            matches, refused = head.match(posts)
            claims += claim_matches(self._database, now, head, matches)
            if refused:
                self._refusing.add(head.name)
        return claims

    def _counts(self, events: Sequence[Post | Label]) -> list[Count]:
        labelled = Archive(self._database).posts({event.uri for event in events if isinstance(event, Label)})
        posts = (*labelled.values(), *(event for event in events if isinstance(event, Post)))
        old = {post.uri for post in posts if post.replayed}
        totals = count(
            self._database, (seen for each in events if each.uri not in old for seen in _occurrences(each))
        )
        return [
            Count(
                id=digest(*subject),
                kind=subject.kind,
                value=subject.value,
                window_start=to_the_second(subject.window_start),
                window_s=WINDOW_S,
                posts=posts,
                authors=authors,
            )
            for subject, (posts, authors) in totals.items()
        ]


def build(resources: Resources) -> TrendStage:
    return TrendStage(resources.database, resources.snapshot, resources.settings.archive_s)


def vectors_of(post: Post) -> PostVectors:
    frames = embeddings(post, "media")
    chosen = [*embeddings(post, "text"), *frames[:: math.ceil(len(frames) / MAX_FRAME_VECTORS) or 1]]
    return PostVectors(
        uri=post.uri,
        author=int(digest(post.did)[:15], 16),
        seen_at=post.seen_at,
        risk=post.risk or 0,
        vectors=tuple((each.space.medium, each.space.embedder, each.vector) for each in chosen),
        timed=post.origin != FILE_ORIGIN,
    )


def _occurrences(event: Post | Label) -> Iterator[Occurrence]:
    if isinstance(event, Label):
        if event.cid and not event.neg:  # An account's label is no post.
            window = _window(datetime.fromisoformat(event.time).timestamp())
            author = did_of(event.uri)
            yield Occurrence(CountKey(window, "label", event.val), event.uri, author)
        return
    window = _window(event.seen_at)
    for tag in event.tags:
        yield Occurrence(CountKey(window, "tag", _normalised(tag)), event.uri, event.did)
    for link in event.links:
        with suppress(ValueError):  # The author wrote it, so it need not be a URL.
            if host := urlsplit(link).hostname:
                yield Occurrence(
                    CountKey(window, "domain", _normalised(host).removeprefix("www.")), event.uri, event.did
                )


def _window(moment: float) -> int:
    return int(moment // WINDOW_S * WINDOW_S)


def _normalised(value: str) -> str:
    return value[:MAX_VALUE].casefold().replace("\0", "")
