"""`skysieve worker`."""

from typing import TYPE_CHECKING, Annotated

import typer

from workers.cli.common import Uploads, upload_service, with_resources

if TYPE_CHECKING:
    from workers.resources import Resources


@with_resources
def worker(
    resources: "Resources",
    pool: Annotated[str, typer.Argument(help="ingest, decode, caption, risk, actor, trend or ledger.")],
    sources: Annotated[
        list[str] | None, typer.Argument(metavar="SOURCE", help="For ingest, as for run.")
    ] = None,
    uploads: Uploads = None,
) -> None:
    """Run one pool. Start more of it, on Kafka, to go faster."""
    import asyncio

    from workers.pools.pipeline import run_pool

    asyncio.run(
        run_pool(pool, resources, sources or [], upload_service(resources) if pool == "ingest" else None)
    )
