"""The trend pool's reader that sees every post. Its topic has one partition, so one replica runs it."""

import random
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from threadpoolctl import ThreadpoolController

from models.trends.embeddings import Space
from models.trends.window import Observation, SlidingWindow
from streams.events import PostVectors
from streams.storage.database import Database
from streams.topics import TRENDS, Routed
from streams.trends.detected import expire_detected
from streams.trends.vectors import VectorLog
from workers.pools.trend.detected import TrendDescriber, record_trends
from workers.registry.snapshot import Snapshot
from workers.resources import Resources
from workers.runtime.stage import Stage

# The most vectors of one space that a batch searches around. Every post still enters the window, and any
# one member of a burst leads to all of it.
MOST_SEEDS = 1024


class DiscoveryStage(Stage[PostVectors]):
    batch_size = 4096
    wait_s = 1.0  # A search reads the whole window, however few posts it is for.

    def __init__(self, database: Database, archive_s: float) -> None:
        self._database, self._archive_s = database, archive_s
        self._log = VectorLog(database)
        self._describer = TrendDescriber(database)
        self._windows: dict[Space, SlidingWindow] = {}
        self._blas = ThreadpoolController().select(user_api="blas")

    def __call__(self, posts: Sequence[PostVectors], now: Snapshot) -> list[Routed]:
        seeds = {timed: _by_space(post for post in posts if post.timed == timed) for timed in (True, False)}
        self._log.append(posts)
        for page in self._log.unread():  # After a restart or a rebalance, this is more than the batch.
            for space, seen in _by_space(page).items():
                if space not in self._windows:
                    self._windows[space] = SlidingWindow(space)
                self._windows[space].add(seen)
        with self._blas.limit(limits=1):  # Further threads would spin on cores that the other pools need.
            bursts = [
                (space.medium, burst)
                for space, window in self._windows.items()
                for timed, own in seeds.items()
                for burst in window.bursts([each.vector for each in _sample(own[space])], timed=timed)
            ]
        trends = record_trends(self._database, bursts)
        return [Routed(TRENDS, trend) for trend in self._describer.ranked(trends)]

    def maintain(self) -> None:
        self._log.expire(time.time())
        expire_detected(self._database, before=time.time() - self._archive_s)
        self._describer = TrendDescriber(self._database)  # Its word frequencies go out of date.


def build(resources: Resources) -> DiscoveryStage:
    return DiscoveryStage(resources.database, resources.settings.archive_s)


def _sample(seeds: list[Observation]) -> list[Observation]:
    return random.Random(0).sample(seeds, MOST_SEEDS) if len(seeds) > MOST_SEEDS else seeds


def _by_space(posts: Iterable[PostVectors]) -> dict[Space, list[Observation]]:
    found = defaultdict(list)
    for post in posts:
        for medium, embedder, vector in post.vectors:
            seen = Observation(post.uri, post.author, post.seen_at, post.risk, vector)
            found[Space(medium, embedder, len(vector) // 2)].append(seen)
    return found
