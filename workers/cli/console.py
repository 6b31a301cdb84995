"""`skysieve console` and `skysieve reviewers`."""

from typing import TYPE_CHECKING, Annotated

import typer

from workers.cli.common import with_resources

if TYPE_CHECKING:
    from workers.resources import Resources

reviewers = typer.Typer(help="Say who may log in to the console.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME")]


@with_resources
def console(
    resources: "Resources",
    listen: Annotated[str, typer.Option(metavar="[HOST:]PORT", help="A bare port is on loopback.")] = "8080",
) -> None:
    """Review posts, teach from trends and watch the pipeline, in a browser."""
    import asyncio

    from workers.runtime.shutdown import Stop
    from workers.services.console.logins import FIRST
    from workers.services.console.service import Console

    def announce(url: str, password: str | None) -> None:
        lines = [f"The console is at {url}"]
        if password:
            lines.append(f"Log in as {FIRST}, with the password {password} (it is not shown again).")
        print(*lines, "`skysieve reviewers add NAME` makes a login, or a new password.", sep="\n", flush=True)

    async def serve() -> None:
        stop = Stop()
        stop.on_signals(quietly=True)
        service = Console(resources, listen)
        with resources.monitor() as monitor:
            monitor.stats = [service.stats]
            await service.serve(stop, announce)

    asyncio.run(serve())


@reviewers.command()
@with_resources
def add(resources: "Resources", name: Name) -> None:
    """Make a login and print its password. An existing one gets a new password."""
    from workers.services.console.logins import Logins

    print(Logins(resources.database).add(name))


@reviewers.command()
@with_resources
def remove(resources: "Resources", name: Name) -> None:
    """End a login at once. Its decisions stand."""
    from workers.services.console.logins import Logins

    Logins(resources.database).remove(name)


@reviewers.command("list")
@with_resources
def list_(resources: "Resources") -> None:
    """Show who may log in."""
    from workers.services.console.logins import Logins

    for name in Logins(resources.database).names():
        print(name)
