"""The ledger pool: claims and lifecycle events in, labels and justifications out."""

import time
from collections import Counter
from collections.abc import Sequence
from functools import cache, partial

import structlog

from streams.errors import Unavailable
from streams.events import Claim, Lifecycle
from streams.ledger.blob_uses import sweep
from streams.ledger.case import MACHINES
from streams.ledger.writer import LedgerWriter
from streams.storage.blobs import BlobStore
from streams.storage.database import Database
from streams.topics import JUSTIFICATIONS, Message
from workers.registry.snapshot import Snapshot
from workers.resources import Resources
from workers.runtime import metrics
from workers.runtime.stage import Stage

log = structlog.get_logger()

CHORE_S = 10


class LedgerStage(Stage[Claim | Lifecycle]):
    batch_size = 3000

    def __init__(self, writer: LedgerWriter, database: Database, blobs: BlobStore) -> None:
        self._writer, self._database, self._blobs = writer, database, blobs
        self._unsent: dict[int, Message] = {}
        self._arrivals: dict[str, float] = {}
        self._may_have_freed = self._blobs_away = False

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
        self._writer.sent(self._unsent)
        self._measure()
        if self._may_have_freed and not self._blobs_away:
            self._sweep()

    def maintain(self) -> None:
        """Goes on while more is due, so that the stores keep to their retention at any rate of posts."""
        for chore in (partial(self._writer.expire, time.time()), self._sweep):
            deadline = time.monotonic() + CHORE_S
            while chore() and time.monotonic() < deadline:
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

    def _sweep(self) -> bool:
        """Labels do not wait for the blob store: while it is away, only `tidy` tries it."""
        try:
            self._blobs_away = False
            return sweep(self._database, self._blobs, time.time())
        except Unavailable as error:
            self._blobs_away = True
            log.warning("old media not yet deleted", cause=str(error))
            return False


def build(resources: Resources) -> LedgerStage:
    writer = LedgerWriter(
        resources.database, resources.settings.archive_s, resources.settings.media_hours * 3600
    )
    return LedgerStage(writer, resources.database, resources.blobs)
