"""The labeler's stage, which queues the labels and reviews of its topics. It publishes nothing."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from streams.events import Decision, Label
from streams.labeler.breaker import mark_running
from streams.labeler.reconciler import LabelReconciler
from streams.labeler.referrals import expire_referrals, refer
from streams.labeler.reports import close_appeals, open_appeals
from streams.labeler.state_store import LOCK
from streams.ledger.archive import Archive
from streams.storage.database import Database
from streams.topics import Message
from workers.registry.snapshot import Snapshot
from workers.runtime.stage import Stage


@dataclass
class Intake(Stage[Label | Decision]):
    database: Database
    archive_s: float
    through_ozone: bool = False
    shadow: bool = False

    batch_size = 1000
    wait_s = 0.25

    def __call__(self, events: Sequence[Label | Decision], now: Snapshot) -> list[Message]:
        reconciler = LabelReconciler(self.database, severities(now))
        decisions = [event for event in events if isinstance(event, Decision)]
        changed = reconciler.apply([event for event in events if isinstance(event, Label)], time.time())
        reconciler.apply_decisions(decisions, time.time())
        referred = refer(self.database, decisions, reconciler.severities) if self.through_ozone else []
        if self.shadow:
            for entry in (each for each in changed if each.withheld != "self-labelled"):
                print(f"would {'label' if entry.stands else 'withdraw'} {entry.val} {entry.uri}", flush=True)
            for uri in referred:
                print(f"would report {uri}", flush=True)
        return []

    def maintain(self) -> None:
        database, now = self.database, time.time()
        appealed = Archive(database).cases({appeal.uri for appeal in open_appeals(database)})
        close_appeals(database, [uri for uri, case in appealed.items() if case.deleted])
        with database.write([LOCK]) as connection:
            mark_running(connection, now)
        expire_referrals(database, now - self.archive_s, now)


def severities(now: Snapshot) -> dict[str, int]:
    return {val: label.severity for val, label in now.policy.labels.items()}
