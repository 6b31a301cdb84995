"""The circuit breaker: detects a label whose rate spikes above its baseline, as under a bad model."""

from collections import Counter
from collections.abc import Iterable

import sqlalchemy as sa

from streams.storage.database import upsert
from streams.storage.schema import label_rates

SPIKE_FACTOR = 5  # A spike is this many times the baseline rate,
MIN_LABELS = {1: 50, 15: 200}  # and at least so many labels within so many minutes.
WARM_UP_MINUTES = 5
BASELINE_MINUTES = 24 * 60

_c = label_rates.c


def rate_spikes(
    connection: sa.Connection, labels: Iterable[tuple[str, float]], baselines_from: dict[str, float]
) -> set[str]:
    """Add (value, time) pairs to the per-minute counts, and return the values that spike.

    The times are those of the decisions, so a labeler that is catching up sees no spike.
    """
    added = Counter((int(moment // 60), val) for val, moment in labels)
    if not added:
        return set()
    connection.execute(label_rates.delete().where(_c.minute < min(added)[0] - BASELINE_MINUTES))
    rows = connection.execute(label_rates.select().where(_c.val.in_({val for _, val in added})))
    counts = Counter({(minute, val): count for minute, val, count in rows}) + added
    upsert(connection, label_rates, [{"minute": m, "val": val, "labels": counts[m, val]} for m, val in added])
    # A minute without any row means that nothing was running, so it is left out of the baseline.
    active = connection.scalars(sa.select(_c.minute).distinct()).all()
    return {
        val
        for now, val in added
        if _is_spike(now, {m: counts[m, val] for m in active if baselines_from.get(val, 0) // 60 <= m <= now})
    }


def mark_running(connection: sa.Connection, now: float) -> None:
    """Count this minute towards the baseline even if it has no label."""
    upsert(connection, label_rates, [{"minute": int(now // 60), "val": "", "labels": 0}])


def forget(connection: sa.Connection, val: str, since: float) -> None:
    """Keep a spike that was a fault out of the baseline."""
    connection.execute(label_rates.delete().where(_c.val == val, _c.minute >= since // 60))


def _is_spike(now: int, by_minute: dict[int, int]) -> bool:
    for minutes, min_labels in MIN_LABELS.items():
        before = {minute: count for minute, count in by_minute.items() if minute <= now - minutes}
        if before and min(before) <= now - minutes + 1 - WARM_UP_MINUTES:
            recent = sum(by_minute.values()) - sum(before.values())
            if recent >= max(min_labels, SPIKE_FACTOR * minutes * sum(before.values()) / len(before)):
                return True
    return False
