"""A report as tables of text, for both the terminal and the HTML page."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from models.evaluation.report import EvalReport, EvalResult
from models.evaluation.statistics import Estimate

ABSENT = "-"
FIGURES = {
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "auprc": "AUPRC",
    "auroc": "AUROC",
    "recall_with_review": "recall with review",
    "flag_rate": "flag rate",
    "review_rate": "review rate",
    "leakage": "leakage",
    "over_removal": "over-removal",
    "false_positive_rate": "false positive rate",
    "filter_recall": "filter recall",
}
# Two tables, so that each fits a terminal of 80 columns.
BY_LABEL = {
    "Finding": ("precision", "recall", "f1", "auprc"),
    "Acting": ("flag_rate", "leakage", "over_removal", "filter_recall"),
}
PERCENTAGES = {"flag_rate", "review_rate", "leakage", "over_removal", "false_positive_rate"}


class Cell(NamedTuple):
    text: str
    interval: str = ""


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[Cell]]


def overview(report: EvalReport) -> Table:
    """A column for each configuration."""
    columns = [dict(_summary(result)) for result in report.results]
    rows = [[Cell(name), *(column[name] for column in columns)] for name in columns[0]]
    return Table("Overall", ["", *(result.name for result in report.results)], _filled(rows))


def by_label(result: EvalResult) -> Iterator[Table]:
    """Leaves out labels that are neither in the data set nor ever applied, and empty columns."""
    labels = {
        label: quality
        for label, quality in result.labels.items()
        if quality.positives or (quality.flag_rate and quality.flag_rate.value)
    }
    for title, wanted in BY_LABEL.items():
        if names := [name for name in wanted if any(getattr(each, name) for each in labels.values())]:
            rows = [
                [
                    Cell(label, f"{quality.positives:,} of {quality.known:,}" if quality.known else ""),
                    *(cell(getattr(quality, name), name in PERCENTAGES) for name in names),
                ]
                for label, quality in labels.items()
            ]
            header = [
                "label, positives" if result.overall.known else "label",
                *(FIGURES[name] for name in names),
            ]
            yield Table(f"{title}, by label: {result.name}", header, rows)


def comparisons(report: EvalReport) -> Iterator[Table]:
    for pair in report.comparisons:
        figures = {
            "posts that both answered": Cell(f"{pair.both_answered:,}"),
            "agreement": cell(pair.agreement, percent=True),
            "Gwet's AC1": cell(pair.gwet_ac1),
            f"F1 gained by {pair.second}": cell(pair.f1_gain),
            "citations: Jensen-Shannon divergence": cell(pair.jensen_shannon),
            "citations: Spearman correlation": cell(pair.spearman),
            "rules that neither cited": Cell(str(len(pair.never_cited))),
        }
        rows = [[Cell(name), figure] for name, figure in figures.items()]
        yield Table(f"{pair.first} and {pair.second}", [], _filled(rows))


def notes(report: EvalReport) -> list[str]:
    """Caveats that a reader needs to interpret the figures."""
    found = list(report.notes)
    for result in report.results:
        whose = f"{result.name}: " if len(report.results) > 1 else ""
        if lacking := result.labels_not_in_policy:
            named = ", ".join(f"{label} ({count:,})" for label, count in lacking.items())
            found.append(f"{whose}Not scored, as the policy lacks them: {named}.")
        if result.unanswered:
            found.append(f"{whose}Unanswered posts ({result.unanswered:,}) count as wrong answers.")
        found.append(f"{whose}{result.speed.price_basis}")
    if not any(result.overall.known for result in report.results):
        found.append("No row's `labels` or `known` bear on the policy, so only flag rates are measured.")
    return [*found, f"Ranges are 95% intervals, from {report.resamples:,} resamples of the posts."]


def cell(figure: Estimate | float | None, percent: bool = False) -> Cell:
    if figure is None:
        return Cell(ABSENT)
    estimate = figure if isinstance(figure, Estimate) else Estimate(figure)
    value, ends = (".2%", ".2%" if (estimate.high or 0) < 0.01 else ".1%") if percent else (".3f", ".2f")
    interval = "" if estimate.low is None else f"{estimate.low:{ends}} to {estimate.high:{ends}}"
    return Cell(f"{estimate.value:{value}}", interval.replace("% to", " to"))


def _summary(result: EvalResult) -> Iterator[tuple[str, Cell]]:
    overall, speed, captions = result.overall, result.speed, result.captions
    yield "positives", Cell(f"{overall.positives:,} of {overall.known:,}" if overall.known else ABSENT)
    for name, title in FIGURES.items():
        yield title, cell(getattr(overall, name), name in PERCENTAGES)
    yield "filter pass rate", cell(result.filter_pass_rate, percent=True)
    yield "unanswered", Cell(f"{result.unanswered:,}")
    yield "caption event recall", cell(captions.event_recall if captions else None)
    yield "caption violation recall", cell(captions.violation_recall if captions else None)
    yield "caption precision", cell(captions.precision if captions else None)
    rules = len(result.citations) + len(result.never_cited)
    yield "rules never cited", Cell(f"{len(result.never_cited)} of {rules}")
    yield "posts/min", Cell(f"{speed.posts_per_min:,.{0 if speed.posts_per_min >= 100 else 1}f}")
    cost = speed.dollars_per_million
    yield "cost per million", Cell(ABSENT if cost is None else f"${cost:,.2f}")


def _filled(rows: Sequence[list[Cell]]) -> list[list[Cell]]:
    return [row for row in rows if any(each.text != ABSENT for each in row[1:])]
