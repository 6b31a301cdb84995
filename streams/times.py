"""Lengths of time, and moments as text in UTC."""

import time
from datetime import UTC, datetime

DAY_S = 86_400


def timestamp(seconds: float) -> str:
    """To the millisecond, as labels carry it."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def to_the_second(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%FT%TZ")


def span(seconds: float) -> str:
    """A length of time, for a person."""
    for unit, length in (("d", DAY_S), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def poll_interval_s(since: float) -> float:
    """The pause before the next look, for a wait that began at this monotonic time. It grows to save CPU."""
    return min(max((time.monotonic() - since) / 30, 0.05), 0.5)
