"""Merges bursts into trends, and describes each trend from what the ledger knows of its posts."""

import math
import time
from collections.abc import Iterable
from functools import cached_property
from itertools import chain, islice

from models.trends.window import WINDOW_S, Burst
from models.trends.words import distinctive_words, word_shares
from streams.events import Medium, Post, Trend, digest
from streams.ledger.archive import Archive
from streams.ledger.scan import scan
from streams.storage.database import Database
from streams.times import DAY_S, to_the_second
from streams.trends.detected import DetectedTrend, detected_since, save_detected

MEMBERS = 200
READ = 50  # This many members are read for a trend's words and its share of flagged posts.
EXAMPLES = 5
LISTED = 200
OPEN_AT_ONCE = 500  # A burst is compared with this many recent trends.
USUAL_POSTS = 2000  # The usual word frequencies come from this many recent posts.


def record_trends(database: Database, bursts: list[tuple[Medium, Burst]]) -> list[DetectedTrend]:
    """A burst that shares a third of its posts with a recent trend, in any medium, is that trend."""
    if not bursts:
        return []
    since = min(burst.since for _, burst in bursts) - WINDOW_S
    known = {trend.id: trend for trend in detected_since(database, since, OPEN_AT_ONCE)}
    changed: dict[str, DetectedTrend] = {}
    for medium, burst in sorted(bursts, key=lambda each: -len(each[1].uris)):
        uris = set(burst.uris)
        old = max(known.values(), key=lambda trend: _overlap(trend, uris), default=None)
        if old and _overlap(old, uris) < 1 / 3:
            old = None
        if not (old and old.id in changed):
            trend = _merged(old, medium, burst)
            known[trend.id] = changed[trend.id] = trend
    save_detected(database, changed.values())
    return list(changed.values())


def members_of(database: Database, trend: DetectedTrend) -> list[Post]:
    """The trend's posts that the archive still holds."""
    kept = Archive(database).posts(trend.members)
    return [kept[uri] for uri in trend.members if uri in kept]


def _overlap(trend: DetectedTrend, uris: set[str]) -> float:
    return len(uris.intersection(trend.members)) / min(len(uris), len(trend.members))


def _merged(old: DetectedTrend | None, medium: Medium, burst: Burst) -> DetectedTrend:
    peak = old if old and old.authors > len(burst.uris) else None
    return DetectedTrend(
        id=old.id if old else digest(medium, burst.uris[0], burst.since)[:12],
        medium="media" if old and old.medium == "media" else medium,  # Copies of a clip share a caption too.
        since=min(old.since, burst.since) if old else burst.since,
        until=max(old.until, burst.until) if old else burst.until,
        posts=peak.posts if peak else burst.posts,
        authors=peak.authors if peak else len(burst.uris),
        growth=max(burst.growth, old.growth if old else 0),
        risk=peak.risk if peak else burst.risk,
        members=tuple(dict.fromkeys([*burst.uris, *(old.members if old else ())]))[:MEMBERS],
    )


class TrendDescriber:
    """Words come from the archive as it is now, so those of a deleted post are never shown again."""

    def __init__(self, database: Database) -> None:
        self._database, self._archive = database, Archive(database)

    def last_day(self) -> list[Trend]:
        return self.ranked(detected_since(self._database, time.time() - DAY_S, LISTED))

    def ranked(self, trends: Iterable[DetectedTrend]) -> list[Trend]:
        return sorted(map(self.describe, trends), key=lambda trend: -trend.harm)

    def describe(self, trend: DetectedTrend) -> Trend:
        cases = self._archive.cases(trend.members[:READ])
        standing = [uri for uri in trend.members[:READ] if not (uri in cases and cases[uri].deleted)]
        decisions = [case.decision for case in cases.values() if case.decision]
        flagged = sum(bool(decision.labels) for decision in decisions) / max(len(decisions), 1)
        return Trend(
            id=trend.id,
            medium=trend.medium,
            since=to_the_second(trend.since),
            until=to_the_second(trend.until),
            posts=trend.posts,
            authors=trend.authors,
            growth=round(trend.growth, 1),
            flagged=round(flagged, 3),
            risk=round(trend.risk, 3),
            # By the logarithm, so that a huge harmless crowd does not outrank a small vicious one.
            harm=round((flagged + trend.risk) / 2 * math.log10(trend.authors), 3),
            words=distinctive_words(list(self._archive.posts(standing).values()), self._usual),
            examples=tuple(standing[:EXAMPLES]),
        )

    @cached_property
    def _usual(self) -> dict[str, float]:
        return word_shares(list(islice(chain.from_iterable(scan(self._database)), USUAL_POSTS)))
