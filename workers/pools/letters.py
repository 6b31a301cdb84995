"""The ledger pool's reader that stores dead letters. Its name is a Kafka group id, so it cannot change."""

import time
from collections.abc import Sequence

from streams.events import DeadLetter
from streams.ledger import dead_letters
from streams.storage.database import Database
from streams.topics import Routed
from workers.registry.snapshot import Snapshot
from workers.resources import Resources
from workers.runtime.stage import Stage


class DeadLetterStage(Stage[DeadLetter]):
    def __init__(self, database: Database) -> None:
        self._database = database

    def __call__(self, events: Sequence[DeadLetter], now: Snapshot) -> list[Routed]:
        dead_letters.store(self._database, events)
        return []

    def maintain(self) -> None:
        dead_letters.expire(self._database, time.time())


def build(resources: Resources) -> DeadLetterStage:
    return DeadLetterStage(resources.database)
