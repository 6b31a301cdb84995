"""The labeler's pool: from the topics into the outbox. It sends nothing."""

import time
from collections.abc import Sequence

from streams.events import Decision, Label
from streams.labeler.breaker import note_running
from streams.labeler.entry import Entry
from streams.labeler.referrals import expire_referrals, needs_referral, refer
from streams.labeler.reports import close_appeals, expire_reports, open_appeals
from streams.labeler.state_store import LOCK
from streams.topics import Message
from workers.registry.snapshot import Snapshot
from workers.resources import Resources
from workers.runtime.stage import Stage
from workers.services.labeler.account import desk_of


class Intake(Stage[Label | Decision]):
    batch_size = 1000
    wait_s = 0.25

    def __init__(self, resources: Resources, *, shadow: bool) -> None:
        self.resources = resources
        self._desk, self._shadow = desk_of(resources), shadow

    def __call__(self, events: Sequence[Label | Decision], snapshot: Snapshot) -> list[Message]:
        database, now = self.resources.database, time.time()
        decisions = [event for event in events if isinstance(event, Decision)]
        changed = self._desk.take([event for event in events if isinstance(event, Label)], now)
        if ruled_on := {decision.uri for decision in decisions if decision.stage == "human"}:
            self._desk.confirm(ruled_on, now)
        if referred := [each for each in decisions if self.resources.settings.ozone and needs_referral(each)]:
            refer(database, referred, self._desk.severities)
        if self._shadow:
            _show(changed, referred)
        return []

    def maintain(self) -> None:
        database, now = self.resources.database, time.time()
        appealed = self.resources.archive.cases({appeal.uri for appeal in open_appeals(database)})
        close_appeals(database, [uri for uri, case in appealed.items() if case.deleted])
        with database.write([LOCK]) as connection:
            note_running(connection, now)
        expire_reports(database, now)
        expire_referrals(database, now - self.resources.settings.archive_s, now)


def _show(changed: list[Entry], referred: list[Decision]) -> None:
    for entry in changed:
        print(f"would {'label' if entry.cid else 'withdraw'} {entry.val} {entry.uri}", flush=True)
    for decision in referred:
        print(f"would report {decision.uri}", flush=True)
