"""The ledger pool: claims and lifecycle events in, labels and justifications out."""

import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

from streams.events import Claim, Lifecycle
from streams.ledger.blob_uses import RELEASED
from streams.ledger.case import MACHINES
from streams.ledger.writer import LedgerWriter, repeat
from streams.topics import JUSTIFICATIONS, Message
from workers.registry.snapshot import Snapshot
from workers.resources import Resources
from workers.runtime import metrics
from workers.runtime.stage import Stage


class LedgerStage(Stage[Claim | Lifecycle]):
    batch_size = 3000

    def __init__(self, writer: LedgerWriter) -> None:
        self._writer = writer
        self._unsent: dict[int, Message] = {}
        self._arrivals: dict[str, float] = {}
        self._may_have_freed = False
        # Labels must not wait for the blob store, so media is deleted on a thread of its own.
        self._deleter = ThreadPoolExecutor(1, "blobs")
        self._deletions: list[Future[None]] = []

    def __call__(self, events: Sequence[Claim | Lifecycle], now: Snapshot | None = None) -> list[Message]:
        self._unsent = self._writer.apply(events)
        self._arrivals = {
            event.post.uri: event.post.seen_at
            for event in events
            if isinstance(event, Claim) and event.source in MACHINES and not event.post.attempt
        }
        self._may_have_freed = any(not isinstance(event, Claim) or event.post.media for event in events)
        return list(self._unsent.values())

    def on_timer(self) -> list[Message]:
        self._unsent, self._arrivals = self._writer.check_accounts(time.time()), {}
        return list(self._unsent.values())

    def delivered(self) -> None:
        self._writer.acknowledge(self._unsent)
        self._measure()
        if self._may_have_freed:
            self._delete_blobs_soon(RELEASED)

    def maintain(self) -> None:
        self._writer.maintain()
        self._delete_blobs_soon(time.time())

    def close(self) -> None:
        self._deleter.shutdown()

    def _delete_blobs_soon(self, now: float) -> None:
        for finished in [deletion for deletion in self._deletions if deletion.done()]:
            self._deletions.remove(finished)
            finished.result()
        # Few deletions need to be queued, since one that has not started yet will find this media too.
        if len(self._deletions) < (2 if now == RELEASED else 3):
            self._deletions.append(self._deleter.submit(repeat, lambda: self._writer.delete_blobs(now)))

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
