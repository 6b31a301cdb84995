"""`skysieve dlq`."""

from typing import TYPE_CHECKING, Annotated

import typer

from workers.cli.common import Json, on_bus, print_json, print_table, with_resources

if TYPE_CHECKING:
    from workers.resources import Resources

app = typer.Typer(help="List, show and retry the events that were given up.", rich_markup_mode=None)

Limit = Annotated[int, typer.Option(min=1, help="How many of the newest.")]


@app.command("list")
@with_resources
def list_letters(resources: "Resources", limit: Limit = 100, json: Json = False) -> None:
    """List dead letters, newest first."""
    from streams.ledger import dead_letters
    from streams.times import to_the_second

    rows = [
        {
            "id": id,
            "at": to_the_second(letter.at),
            "pool": letter.pool,
            "key": letter.key,
            "cause": letter.cause,
        }
        for id, letter in dead_letters.newest(resources.database, limit).items()
    ]
    if json:
        print_json(rows)
    elif rows:
        print_table(list(rows[0]), ([*(row | {"cause": row["cause"][:80]}).values()] for row in rows))
    else:
        print("No dead letters.")


@app.command()
@with_resources
def show(resources: "Resources", id: str, json: Json = False) -> None:
    """Show one dead letter, with its whole event."""
    import msgspec

    from streams.ledger.dead_letters import event_in
    from workers.admin.dlq import find

    (letter,) = find(resources.database, [id]).values()
    whole = msgspec.structs.asdict(letter) | {"event": event_in(letter.topic, letter.payload)}
    if whole["event"]:
        del whole["payload"]
    print_json(whole, indent=0 if json else 2)


@app.command()
@with_resources
def retry(
    resources: "Resources",
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID")] = None,
    every: Annotated[bool, typer.Option("--all", help="Retry every dead letter.")] = False,
    json: Json = False,
) -> None:
    """Put dead letters back on their topics, for the running pools."""
    from streams.errors import Misconfigured
    from streams.ledger.dead_letters import every_id
    from workers.admin.dlq import retry_letters

    if bool(ids) == every:
        raise Misconfigured("name the dead letters to retry, or say --all")
    ids = ids or every_id(resources.database)
    retried = on_bus(resources, lambda bus: retry_letters(resources.database, bus, ids))
    kept = len(set(ids)) - retried
    if json:
        print_json({"retried": retried, "kept": kept})
    else:
        print(f"Retried {retried:,}." + (f" Kept {kept:,} that hold no readable event." if kept else ""))
