"""`skysieve eval`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streams.errors import Misconfigured
from workers.cli.common import Json, print_json, printable, progress, with_resources

if TYPE_CHECKING:
    from models.evaluation.report import EvalReport
    from workers.resources import Resources

ENTAILMENT = "cross-encoder/nli-deberta-v3-small"

DATASET = "A JSON Lines or CSV file of posts with `labels`, a folder, or a subset of ModerationBench."
AGAINST = "Also run with this file's settings laid over the current ones, and compare. May be repeated."


@with_resources
def evaluate(
    resources: "Resources",
    dataset: Annotated[str, typer.Argument(metavar="DATASET", help=DATASET)],
    against: Annotated[list[Path] | None, typer.Option(metavar="FILE", help=AGAINST)] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a page with curves and the worst mistakes.")
    ] = None,
    price: Annotated[
        float | None, typer.Option(metavar="DOLLARS", help="What an hour of the hardware costs.")
    ] = None,
    entailment: Annotated[
        str, typer.Option(metavar="MODEL", help="Scores captions against rows' `events`.")
    ] = ENTAILMENT,
    json: Json = False,
) -> None:
    """Measure precision, recall, speed and cost on a data set. Nothing is kept or published."""
    from models.evaluation.page import render_page
    from workers.offline import evaluation
    from workers.runtime.outputs import check_file

    if price is not None and not 0 <= price < math.inf:
        raise Misconfigured("--price is a number of dollars, 0 or more")
    if html:
        check_file(html, "a report", lambda line: line.lower().startswith(b"<!doctype html>"), "--html")
    settings = evaluation.configurations(resources.settings, against or [])
    try:
        with progress(quiet=json) as say:
            report = evaluation.evaluate(dataset, settings, entailment, price, type(resources.models), say)
    except evaluation.Interrupted:
        typer.echo("skysieve: stopped early, so there is no report", err=True)
        raise typer.Exit(130) from None
    if json:
        print_json(report)
    else:
        print_report(report)
    if html:
        html.write_text(render_page(report), "utf-8")


def print_report(report: "EvalReport") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from models.evaluation import tables

    console = Console(highlight=False, markup=False, emoji=False)
    heading = f"{printable(report.dataset)}: {report.posts:,} post{'s' * (report.posts != 1)}"
    console.print(heading, style="bold", soft_wrap=True)
    by_label = [table for result in report.results for table in tables.by_label(result)]
    for table in (tables.overview(report), *by_label, *tables.comparisons(report)):
        width = sum(
            max(len(" ".join(cell)) for cell in column) + 4 for column in zip(*table.rows, strict=True)
        )
        gap = "  " if width <= console.width else "\n"
        columns = (Column(Text(printable(name)), overflow="fold") for name in table.header)
        grid = Table(*columns, box=box.SIMPLE_HEAD, show_header=bool(table.header), show_edge=False)
        for row in table.rows:
            grid.add_row(
                *(Text.assemble(printable(text), (gap * bool(more) + more, "dim")) for text, more in row)
            )
        console.print(f"\n{printable(table.title)}", style="bold")
        console.print(grid)
    console.print()
    for note in tables.notes(report):
        console.print(printable(note), soft_wrap=True)
