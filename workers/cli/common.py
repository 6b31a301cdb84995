"""The options that every command takes, and how commands print.

Command modules import what they need inside their functions, so that `--help` stays quick.
"""

import functools
import inspect
import math
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

if TYPE_CHECKING:
    from streams.bus import Bus
    from workers.admin.account import AccountChange
    from workers.resources import Resources
    from workers.services.api.service import ApiService

T = TypeVar("T")

PLAIN_PROGRESS_EVERY_S = 10

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

Hours = Annotated[float | None, typer.Option(min=0, help="Go back this far, not through all.")]

Uploads = Annotated[
    str | None, typer.Option(metavar="[HOST:]PORT", help="Serve uploads and /v1/moderations.")
]

_COMMON = {
    "state": (Path, typer.Option(metavar="DIR", help="Folder of the embedded bus, database and blobs.")),
    "kafka": (str, typer.Option(metavar="HOST:PORT", help="Use Kafka in place of the embedded bus.")),
    "config": (Path, typer.Option(metavar="FILE", envvar="SKYSIEVE_CONFIG", help="Settings, in TOML.")),
    "policy": (Path, typer.Option(metavar="FILE", help="Policy, in place of the built-in one.")),
}


def with_resources(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the common options, and pass it the `Resources` they make as its first argument."""

    @functools.wraps(command)
    def wrapper(context: typer.Context, **arguments: Any) -> None:
        from workers.resources import Resources
        from workers.settings import load_settings

        common = {name: arguments.pop(name) for name in _COMMON}
        settings = load_settings(**common, uploads=arguments.get("uploads"))
        command(Resources(settings, context.obj and context.obj(settings)), **arguments)

    context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context)
    own = [context, *list(inspect.signature(command).parameters.values())[1:]]
    common = [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
        )
        for name, (kind, option) in _COMMON.items()
    ]
    wrapper.__signature__ = inspect.Signature([*own, *common])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *common]}
    return wrapper


def upload_service(resources: "Resources") -> "ApiService | None":
    if not resources.settings.uploads:
        return None
    from workers.services.api.service import ApiService

    return ApiService(resources)


def on_bus(resources: "Resources", work: "Callable[[Bus], Awaitable[T]]") -> T:
    import asyncio

    async def run() -> T:
        async with resources.open_bus() as bus:
            return await work(bus)

    return asyncio.run(run())


def since(hours: float | None) -> float:
    return -math.inf if hours is None else time.time() - hours * 3600


@contextmanager
def progress(*, quiet: bool) -> Iterator[Callable[[str], None]]:
    """Show the latest line on a terminal. Elsewhere, unless `quiet`, write one now and then."""
    from rich.console import Console
    from rich.text import Text

    console, said = Console(stderr=True, markup=False, highlight=False), time.monotonic()

    def say(line: str) -> None:
        nonlocal said
        status.update(Text(printable(line)))
        if not (quiet or console.is_terminal) and time.monotonic() > said + PLAIN_PROGRESS_EVERY_S:
            said = time.monotonic()
            console.print(printable(line))

    with console.status("Starting") as status:
        yield say


def print_json(value: object, indent: int = 0) -> None:
    import msgspec

    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value), indent=indent or -1) + b"\n")
    sys.stdout.flush()


def print_account_changes(changes: Sequence["AccountChange"]) -> None:
    for (val, earns), count in Counter((each.val, each.earns) for each in changes).items():
        outcome = "earn" if earns else "no longer earn"
        print(f"The strikes of {count:,} account(s) would {outcome} the label {val}; --json lists them.")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [["-" if cell is None else printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip(), flush=True)


def printable(text: str) -> str:
    """Users' text for a terminal: on one line, with no control characters to act on."""
    return "".join(char if char.isprintable() else " " for char in text)
