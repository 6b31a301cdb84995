"""`skysieve run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workers.cli.common import Json, Uploads, with_resources

if TYPE_CHECKING:
    from workers.resources import Resources

SOURCES = "`bluesky`, a ws(s):// URL, an image or video, a JSON Lines or CSV file of posts, or a folder."


@with_resources
def run(
    resources: "Resources",
    sources: Annotated[list[str] | None, typer.Argument(metavar="SOURCE", help=SOURCES)] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write one JSON decision a line.")
    ] = None,
    uploads: Uploads = None,
    json: Json = False,
) -> None:
    """Judge posts, with every pool on this machine."""
    from workers.cli.run.report import RunReport

    RunReport(resources, sources or [], output, as_json=json).run()
