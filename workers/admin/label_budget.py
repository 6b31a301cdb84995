"""The state of publishing, for `skysieve status` and the labeler's metrics."""

import time

import msgspec

from streams.labeler import state_store
from streams.labeler.entry import NEGATIONS
from streams.labeler.log import sent_since
from streams.labeler.outbox import backlog
from streams.labeler.reports import open_appeals
from streams.storage.database import Database
from streams.times import DAY_S
from workers.runtime import metrics
from workers.settings import Settings


class LabelBudget(msgspec.Struct):
    waiting: int
    left_this_hour: int
    left_this_day: int


def label_budget(database: Database, settings: Settings) -> LabelBudget:
    hour, day = _sent(database)
    waiting = sum(queue.waiting for queue in backlog(database))
    return LabelBudget(
        waiting, max(settings.labels_per_hour - hour, 0), max(settings.labels_per_day - day, 0)
    )


def held_labels(database: Database) -> list[str]:
    return sorted(state_store.read(database, state_store.State).holds)


def has_published(database: Database) -> bool:
    return state_store.read(database, state_store.State).publisher is not None


def longest_wait_s(database: Database) -> float:
    """How long the oldest label or negation that is not yet published has waited."""
    return max((time.time() - queue.since for queue in backlog(database)), default=0)


def measure_labels(database: Database, settings: Settings) -> None:
    hour, day = _sent(database)
    used = {"hour": hour / settings.labels_per_hour, "day": day / settings.labels_per_day}
    queues = {"negations" if each.name == NEGATIONS else each.name: each for each in backlog(database)}
    metrics.set_all(metrics.LABEL_BUDGET, used)
    metrics.set_all(metrics.LABELS_WAITING, {val: queue.waiting for val, queue in queues.items()})
    metrics.set_all(metrics.LABEL_WAIT, {val: time.time() - queue.since for val, queue in queues.items()})
    metrics.set_all(metrics.BREAKER, dict.fromkeys(held_labels(database), 1))
    metrics.APPEALS.set(len(open_appeals(database)))


def _sent(database: Database) -> tuple[int, int]:
    """How many labels were sent in the last hour, and in the last day."""
    now = time.time()
    with database.read() as connection:
        return sent_since(connection, now - 3600), sent_since(connection, now - DAY_S)
