"""Noticing when a label's rate leaps far above its norm, as it does under a bad model or policy."""

from collections import Counter
from collections.abc import Iterable

import sqlalchemy as sa

from streams.storage.database import upsert
from streams.storage.schema import label_rates

LEAP = 5  # Times the norm,
FEWEST = {1: 50, 15: 200}  # and, within so many minutes, at least so many labels.
LEARNING_MINUTES = 5
NORM_MINUTES = 24 * 60

_c = label_rates.c


def rate_spikes(
    connection: sa.Connection, labels: Iterable[tuple[str, float]], norms_from: dict[str, float]
) -> set[str]:
    """Count (value, moment) pairs, and give the values that leap.

    The moments are those of the decisions, so a labeler that catches up sees no leap.
    """
    added = Counter((int(moment // 60), val) for val, moment in labels)
    if not added:
        return set()
    connection.execute(label_rates.delete().where(_c.minute < min(added)[0] - NORM_MINUTES))
    rows = connection.execute(label_rates.select().where(_c.val.in_({val for _, val in added})))
    counts = Counter({(minute, val): count for minute, val, count in rows})
    counts.update(added)
    upsert(connection, label_rates, [{"minute": m, "val": val, "labels": counts[m, val]} for m, val in added])
    # A minute without any row says that nothing ran, not that the norm is low.
    active = connection.scalars(sa.select(_c.minute).distinct()).all()
    return {
        val
        for now, val in added
        if _leaps(now, {m: counts[m, val] for m in active if norms_from.get(val, 0) // 60 <= m <= now})
    }


def note_running(connection: sa.Connection, now: float) -> None:
    """So that a time without labels is a norm too."""
    upsert(connection, label_rates, [{"minute": int(now // 60), "val": "", "labels": 0}])


def forget(connection: sa.Connection, val: str, since: float) -> None:
    """Keep a leap that was a fault out of the norm."""
    connection.execute(label_rates.delete().where(_c.val == val, _c.minute >= since // 60))


def _leaps(now: int, by_minute: dict[int, int]) -> bool:
    for minutes, fewest in FEWEST.items():
        before = {minute: count for minute, count in by_minute.items() if minute <= now - minutes}
        if before and min(before) <= now - minutes + 1 - LEARNING_MINUTES:
            recent = sum(by_minute.values()) - sum(before.values())
            if recent >= max(fewest, LEAP * minutes * sum(before.values()) / len(before)):
                return True
    return False
