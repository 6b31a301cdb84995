"""The ledger pool: claims and lifecycle events in, labels and justifications out."""

import time
from collections import Counter
from collections.abc import Sequence
from functools import cache

from streams.events import Claim, Lifecycle
from streams.ledger.case import MACHINES
from streams.ledger.writer import LedgerWriter
from streams.topics import JUSTIFICATIONS, Message
from workers.registry.snapshot import Snapshot
from workers.resources import Resources
from workers.runtime import metrics
from workers.runtime.stage import Stage

TASK_S = 10


class LedgerStage(Stage[Claim | Lifecycle]):
    batch_size = 3000

    def __init__(self, writer: LedgerWriter) -> None:
        self._writer = writer
        self._unsent: dict[int, Message] = {}
        self._arrivals: dict[str, float] = {}
        self._may_have_freed = False

    def __call__(self, events: Sequence[Claim | Lifecycle], now: Snapshot | None = None) -> list[Message]:
        self._unsent = self._writer.apply(events)
        self._arrivals = {
            event.post.uri: event.post.seen_at
            for event in events
            if isinstance(event, Claim) and event.source in MACHINES and not event.post.attempt
        }
        self._may_have_freed = any(not isinstance(event, Claim) or event.post.media for event in events)
        return list(self._unsent.values())

    def delivered(self) -> None:
        self._writer.acknowledge(self._unsent)
        self._measure()
        if self._may_have_freed:
            self._writer.delete_blobs(time.time())

    def maintain(self) -> None:
        """Each task repeats while more is due, so that retention holds at any rate of posts."""
        for task in (self._writer.expire, self._writer.delete_blobs):
            deadline = time.monotonic() + TASK_S
            while task(time.time()) and time.monotonic() < deadline:
                pass

    def _measure(self) -> None:
        now, made = time.time(), Counter[tuple[str, str]]()
        seconds = cache(metrics.POST_SECONDS.labels)
        for topic, uri, value in self._unsent.values():
            if topic == JUSTIFICATIONS.name and value:
                decision = JUSTIFICATIONS.decode(value)
                made[decision.verdict, decision.stage] += 1
                if seen_at := self._arrivals.get(uri):
                    seconds("media" if decision.media else "text").observe(now - seen_at)
        for kind, count in made.items():
            metrics.DECISIONS.labels(*kind).inc(count)


def build(resources: Resources) -> LedgerStage:
    return LedgerStage(resources.ledger)
