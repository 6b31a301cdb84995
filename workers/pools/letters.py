"""The ledger pool's lane that files dead letters in the database."""

import time
from collections.abc import Sequence

from streams.events import DeadLetter
from streams.ledger import dead_letters
from streams.topics import Message
from workers.runtime.pool import Pool


class Letters(Pool):
    def process(self, events: Sequence[DeadLetter]) -> list[Message]:
        dead_letters.file(self.resources.database, events)
        return []

    def maintain(self) -> None:
        dead_letters.expire(self.resources.database, time.time())
