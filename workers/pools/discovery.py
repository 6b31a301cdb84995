"""The trend pool's lane that sees every post. Its topic has one partition, so one replica runs it."""

import random
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from threadpoolctl import ThreadpoolController

from models.trends.embeddings import Space
from models.trends.window import Seen, SlidingWindow
from streams.events import PostVectors
from streams.topics import TRENDS, Message
from streams.trends.detected import forget_detected
from streams.trends.vectors import VectorLog
from workers.pools.detected_trends import Describer, raise_trends
from workers.runtime.pool import Pool
from workers.runtime.resources import Resources

# Of one space in one batch. Every post enters the window, but a lane that is behind searches around fewer:
# any one member of a burst leads to all of it.
MOST_SEEDS = 1024


class Discovery(Pool):
    batch_size = 2048
    wait_s = 0.5  # A search reads the whole window, however few posts it is for.

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._log = VectorLog(resources.database)
        self._describer = Describer(resources.database)
        self._windows: dict[Space, SlidingWindow] = {}
        self._blas = ThreadpoolController().select(user_api="blas")

    def process(self, sketches: Sequence[PostVectors]) -> list[Message]:
        seeds = _by_space(sketches)
        self._log.append(sketches)
        for page in self._log.unread():  # After a restart or a rebalance, more than this batch.
            for space, seen in _by_space(page).items():
                if space not in self._windows:
                    self._windows[space] = SlidingWindow(space)
                self._windows[space].add(seen)
        with self._blas.limit(limits=1):  # Further threads would spin on cores that the other pools need.
            bursts = [
                (space.medium, burst)
                for space, window in self._windows.items()
                for burst in window.bursts([each.vector for each in _some(seeds[space])])
            ]
        trends = raise_trends(self.resources.database, bursts)
        return [TRENDS.message(trend) for trend in self._describer.ranked(trends)]

    def maintain(self) -> None:
        database, now = self.resources.database, time.time()
        self._log.expire(now)
        forget_detected(database, before=now - self.resources.settings.archive_s)
        self._describer = Describer(database)  # What is usual changes.


def _some(seeds: list[Seen]) -> list[Seen]:
    return random.Random(0).sample(seeds, MOST_SEEDS) if len(seeds) > MOST_SEEDS else seeds


def _by_space(sketches: Iterable[PostVectors]) -> dict[Space, list[Seen]]:
    found = defaultdict(list)
    for sketch in sketches:
        for medium, embedder, vector in sketch.vectors:
            seen = Seen(sketch.uri, sketch.author, sketch.seen_at, sketch.risk, vector)
            found[Space(medium, embedder, len(vector) // 2)].append(seen)
    return found
