"""The rates, readiness and losses of one reader in this process."""

import time
from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

import structlog

from streams.storage.health import Loss, ReplicaHeartbeat
from streams.topics import Message
from workers.runtime import metrics

log = structlog.get_logger()

WINDOW_S = 60


class _Batch(NamedTuple):
    ended: float
    seconds: float
    taken: int
    sent: Counter[str]


class PoolStats:
    def __init__(self, pool: str) -> None:
        self.pool = pool
        self.ready = False
        self.delay_s: float | None = None
        self.losses: list[Loss] = []  # Not yet in the database.
        self.progressed_at = self._started_at = time.monotonic()
        self._batches: deque[_Batch] = deque()
        # These are computed when they are scraped, so they show a loop that is stuck.
        metrics.READY.labels(pool).set_function(lambda: self.ready)
        metrics.SILENCE.labels(pool).set_function(lambda: time.monotonic() - self.progressed_at)
        for counter in (metrics.EVENTS_IN, metrics.OUTAGES, metrics.LOST):
            counter.labels(pool)  # Prometheus sees no increase in a series' first sample.

    def progress(self, *, ready: bool = True) -> None:
        """The loop came round: it worked, found nothing to do, or, not `ready`, is waiting out an outage."""
        self.progressed_at, self.ready = time.monotonic(), ready

    def outage(self) -> None:
        metrics.OUTAGES.labels(self.pool).inc()
        self.progress(ready=False)

    def batch(self, taken: int, outputs: Sequence[Message], seconds: float) -> None:
        self.progress()
        sent = Counter(message.topic for message in outputs)
        self._batches.append(_Batch(self.progressed_at, seconds, taken, sent))
        while self._batches[0].ended < self.progressed_at - WINDOW_S:
            self._batches.popleft()
        metrics.EVENTS_IN.labels(self.pool).inc(taken)
        metrics.BATCH_SECONDS.labels(self.pool).observe(seconds)
        for topic, count in sent.items():
            metrics.EVENTS_OUT.labels(self.pool, topic).inc(count)

    def lost(self, place: str, events: int | None) -> None:
        log.error("events expired before they were read", place=place, at_most=events)
        metrics.LOST.labels(self.pool).inc(events or 1)
        self.losses.append(Loss(time.time(), place, events))

    def heartbeat(self) -> ReplicaHeartbeat:
        """Rates over the last minute. Capacity is remembered through an idle spell."""
        now = time.monotonic()
        recent = [batch for batch in self._batches if batch.ended > now - WINDOW_S]
        since = min([max(self._started_at, now - WINDOW_S), *(b.ended - b.seconds for b in recent[:1])])
        span_s, busy_s = max(now - since, 1), sum(batch.seconds for batch in self._batches)
        sent = sum((batch.sent for batch in recent), Counter[str]())
        return ReplicaHeartbeat(
            pool=self.pool,
            ready=self.ready,
            taken_per_s=sum(batch.taken for batch in recent) / span_s,
            sent_per_s={topic: count / span_s for topic, count in sent.items()},
            capacity_per_s=sum(batch.taken for batch in self._batches) / busy_s if busy_s else None,
            delay_s=self.delay_s,
            silent_s=now - self.progressed_at,
        )
