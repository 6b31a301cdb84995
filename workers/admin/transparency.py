"""A month's transparency report, made from the ledger's counts."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import msgspec

from streams.errors import Misconfigured
from streams.ledger.transparency import Figure, read_month
from streams.storage.database import Database

DECIDERS = ("machine", "person")
APPEAL_STATES = ("filed", "upheld", "overturned", "no_label")
DURATIONS = ("arrival_to_label", "review_to_ruling", "report_to_action", "appeal_to_ruling")

Counts = dict[str, int]


class FigureTable(NamedTuple):
    header: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]


class TransparencyReport(msgspec.Struct):
    month: str
    decisions: dict[str, Counts]  # By verdict, and then by who decided. The next three are by label.
    violations: dict[str, Counts]
    labels_applied: dict[str, Counts]
    labels_withdrawn: dict[str, Counts]
    reports: Counts  # By reason.
    appeals: Counts
    median_seconds: dict[str, float | None]

    def tables(self) -> Iterator[FigureTable]:
        """The figures as people read them."""
        for title, rows in (
            ("Decisions", self.decisions),
            ("Violations", self.violations),
            ("Labels applied", self.labels_applied),
            ("Labels withdrawn", self.labels_withdrawn),
            ("Reports", {reason: {"count": count} for reason, count in self.reports.items()}),
            ("Appeals", {state.replace("_", " "): {"count": count} for state, count in self.appeals.items()}),
        ):
            header = (title, *next(iter(rows.values()), ()))
            yield FigureTable(
                header, [(name, *map("{:,}".format, row.values())) for name, row in rows.items()]
            )
        times = [(name.replace("_", " "), _duration(each)) for name, each in self.median_seconds.items()]
        yield FigureTable(("Time to act", "median"), times)


def monthly_report(database: Database, month: str) -> TransparencyReport:
    if not re.fullmatch(r"\d{4}-(0[1-9]|1[0-2])", month, re.ASCII):
        raise Misconfigured(f"give the month as YYYY-MM, not as {month!r}")
    found: dict[Figure, dict[str, Counts]] = defaultdict(dict)
    for (figure, name, detail), count in sorted(read_month(database, month).items()):
        found[figure].setdefault(name, {})[detail] = count

    def split(figure: Figure, *columns: str) -> dict[str, Counts]:
        return {name: dict.fromkeys(columns, 0) | counts for name, counts in found[figure].items()}

    def totals(figure: Figure) -> Counts:
        return {name: sum(counts.values()) for name, counts in found[figure].items()}

    return TransparencyReport(
        month=month,
        decisions=split("decisions", *DECIDERS),
        violations=split("violations", *DECIDERS),
        labels_applied=split("labels_applied", *DECIDERS),
        labels_withdrawn=split("labels_withdrawn", *DECIDERS, "removal"),
        reports=totals("reports"),
        appeals=dict.fromkeys(APPEAL_STATES, 0) | totals("appeals"),
        median_seconds={name: _median(found["seconds"].get(name, {})) for name in DURATIONS},
    )


def _median(histogram: Counts) -> float | None:
    """With an even number of durations, this is the shorter of the middle two."""
    durations, total = sorted(histogram, key=float), sum(histogram.values())
    running = zip(durations, accumulate(histogram[each] for each in durations), strict=True)
    return next((float(each) for each, so_far in running if 2 * so_far >= total), None)


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    unit, size = ("s", 1) if seconds < 120 else ("min", 60) if seconds < 7200 else ("h", 3600)
    return f"{round(seconds / size, 1 if size > 1 else 2):g} {unit}"
