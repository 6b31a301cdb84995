"""`skysieve status` and `skysieve shed`."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from workers.cli.common import Json, on_bus, print_json, print_table, with_resources

if TYPE_CHECKING:
    from streams.bus import Bus
    from workers.admin.status import Status
    from workers.resources import Resources

WATCH_EVERY_S = 2


@with_resources
def status(
    resources: "Resources",
    watch: Annotated[bool, typer.Option("--watch", help="Go on until Ctrl-C.")] = False,
    json: Json = False,
) -> None:
    """Show each pool's backlog and speed, and say what is wrong."""
    from workers.admin.status import gather_status
    from workers.runtime.shutdown import Stop

    async def report(bus: "Bus") -> None:
        stop = Stop()
        stop.on_signals(quietly=True)
        while True:
            found = await gather_status(resources.database, resources.settings, bus)
            print_json(found) if json else _show(found, afresh=watch)
            if not watch or await stop.sleep(WATCH_EVERY_S):
                return

    on_bus(resources, report)


@with_resources
def shed(
    resources: "Resources",
    loads: Annotated[list[Literal["audits", "rag", "media"]], typer.Argument(metavar="audits|rag|media")],
    restore: Annotated[bool, typer.Option("--restore", help="Take these up again.")] = False,
) -> None:
    """Pause audits or RAG, or defer media, on every replica. Nothing skipped is approved."""
    from workers.registry.shedding import set_shed, shed_loads

    set_shed(resources.kv, loads, shed=not restore)
    print("Shed:", ", ".join(shed_loads(resources.kv)) or "nothing")


def _show(found: "Status", *, afresh: bool) -> None:
    from msgspec.structs import astuple

    if afresh:
        print("\x1b[2J\x1b[H" if sys.stdout.isatty() else "", end="")
    header = ("pool", "lag", "oldest s", "in/s", "out/s", "replicas", "drain s", "needed")
    print_table(header, map(astuple, found.pools))
    delay = "no live source" if found.firehose_delay_s is None else f"{found.firehose_delay_s} s"
    print(f"\nBottleneck: {found.bottleneck or 'none'}")
    print(f"Firehose delay: {delay}\nDead letters: {found.dead_letters:,}")
    waiting, hour, day = astuple(found.label_budget)
    print(f"Labeler: {waiting:,} waiting; {hour:,} left in the hour's budget, {day:,} in the day's")
    if found.shed:
        print("Shed:", ", ".join(found.shed))
    for loss in found.losses:
        count = f"up to {loss['events']:,}" if loss["events"] else "some"
        print(f"Lost at {loss['at']}: {count} events of {loss['place']}")
    print("", *found.problems or ["Every pool is running, and none is behind."], sep="\n")
