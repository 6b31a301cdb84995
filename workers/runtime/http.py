"""Serving HTTP."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from streams.errors import Misconfigured


@asynccontextmanager
async def listening(app: web.Application, host: str, port: int, grace_s: float = 60) -> AsyncIterator[int]:
    """Gives the port. No request is logged, as a query may quote a post, and no body is inflated."""
    runner = web.AppRunner(
        app, access_log=None, auto_decompress=False, max_line_size=65_536, shutdown_timeout=grace_s
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise Misconfigured(f"cannot listen on {host}:{port}: {error.strerror}") from error
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
