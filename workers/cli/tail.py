"""`skysieve tail`."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from workers.cli.common import with_resources

if TYPE_CHECKING:
    from workers.resources import Resources


@with_resources
def tail(
    resources: "Resources",
    topic: Annotated[str, typer.Argument(help="labels, justifications or trends.")],
    name: Annotated[str | None, typer.Option(help="Resume where this name stopped.")] = None,
    until_end: Annotated[
        bool, typer.Option("--until-end", help="Stop at the end, and do not follow.")
    ] = False,
) -> None:
    """Print a topic as JSON Lines, from its oldest event on."""
    import asyncio

    from workers.admin.tail import Tail
    from workers.runtime.shutdown import Stop

    follower = Tail(topic, name, _print_lines)

    async def follow() -> None:
        stop = Stop()
        stop.on_signals(quietly=True)
        async with resources.open_bus(read_only=True) as bus:
            await follower.run(bus, stop, until_end=until_end)

    with suppress(BrokenPipeError):  # The reader has had enough, as `head` does.
        asyncio.run(follow())


def _print_lines(lines: Sequence[bytes]) -> None:
    """Each line is one unbuffered write, so that a kill leaves no half of a label in a pipe."""
    for line in lines:
        rest = line + b"\n"
        while rest:
            rest = rest[os.write(sys.stdout.fileno(), rest) :]
