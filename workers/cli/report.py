"""`skysieve report`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from workers.cli.common import Json, print_json, print_table, with_resources

if TYPE_CHECKING:
    from workers.resources import Resources


@with_resources
def report(
    resources: "Resources",
    month: Annotated[
        str | None, typer.Option(metavar="YYYY-MM", help="In UTC. By default this month.")
    ] = None,
    json: Json = False,
) -> None:
    """Print a month's transparency figures."""
    from streams.ledger.transparency import month_of
    from workers.admin.transparency import monthly_report

    found = monthly_report(resources.database, month or month_of(time.time()))
    if json:
        print_json(found)
        return
    print(f"Transparency report for {found.month} (UTC)")
    for table in found.tables():
        print()
        print_table(table.header, table.rows) if table.rows else print(f"{table.header[0]}: none")
