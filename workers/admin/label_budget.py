"""How publishing stands, for `skysieve status` and the labeler's metrics."""

import time

import msgspec

from streams.labeler import state_store
from streams.labeler.entry import NEGATIONS
from streams.labeler.log import sent_since
from streams.labeler.outbox import backlog
from streams.labeler.reports import open_appeals
from streams.times import DAY_S
from workers.resources import Resources
from workers.runtime import metrics


class LabelBudget(msgspec.Struct):
    waiting: int
    left_this_hour: int
    left_this_day: int


def label_budget(resources: Resources) -> LabelBudget:
    settings, (hour, day) = resources.settings, _sent(resources)
    waiting = sum(lane.waiting for lane in backlog(resources.database))
    return LabelBudget(
        waiting, max(settings.labels_per_hour - hour, 0), max(settings.labels_per_day - day, 0)
    )


def held_labels(resources: Resources) -> list[str]:
    return sorted(state_store.read(resources.database, state_store.State).holds)


def measure_labels(resources: Resources) -> None:
    settings, (hour, day) = resources.settings, _sent(resources)
    used = {"hour": hour / settings.labels_per_hour, "day": day / settings.labels_per_day}
    lanes = {
        "negations" if each.name == NEGATIONS else each.name: each for each in backlog(resources.database)
    }
    metrics.set_all(metrics.LABEL_BUDGET, used)
    metrics.set_all(metrics.LABELS_WAITING, {val: lane.waiting for val, lane in lanes.items()})
    metrics.set_all(metrics.LABEL_WAIT, {val: time.time() - lane.since for val, lane in lanes.items()})
    metrics.set_all(metrics.BREAKER, dict.fromkeys(held_labels(resources), 1))
    metrics.APPEALS.set(len(open_appeals(resources.database)))


def _sent(resources: Resources) -> tuple[int, int]:
    """In the last hour, and the last day."""
    now = time.time()
    with resources.database.read() as connection:
        return sent_since(connection, now - 3600), sent_since(connection, now - DAY_S)
