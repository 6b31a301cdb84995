"""A report as one HTML page that loads nothing and runs nothing."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from models.evaluation import tables
from models.evaluation.report import EvalReport


def render_page(report: EvalReport) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    results = report.results
    labels = dict.fromkeys(label for result in results for label in result.labels)
    charts = {"any label": [result.overall for result in results]} | {
        label: [result.labels.get(label) for result in results] for label in labels
    }
    return template.render(
        report=report,
        tables=tables,
        charts={
            title: lines for title, lines in charts.items() if any(each and each.curve for each in lines)
        },
        cited=list(dict.fromkeys(rule for result in results for rule in result.citations)),
        steps=_steps,
    )


def _steps(curve: Sequence[tuple[float, float]]) -> str:
    """An SVG path in a box of 100 by 100, in steps, so that the area under it is the average precision."""
    moves = "".join(f"V{100 - 100 * precision:.1f}H{100 * recall:.1f}" for recall, precision in curve)
    return f"M0 {100 - 100 * curve[0][1]:.1f}{moves}"
