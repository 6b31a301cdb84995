"""Serving HTTP."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import StreamReader, web
from aiohttp.typedefs import Handler

from streams.errors import Misconfigured

IDLE_S = 75  # Above the 60 s after which proxies commonly drop their own idle connections.


@asynccontextmanager
async def listening(app: web.Application, host: str, port: int, grace_s: float = 60) -> AsyncIterator[int]:
    """Gives the port. No request is logged, because a query may quote a post, and no body is inflated."""
    timeout = _IdleTimeout()
    app.middlewares.append(timeout.track)
    runner = web.AppRunner(
        app, access_log=None, auto_decompress=False, max_line_size=65_536, shutdown_timeout=grace_s
    )
    await runner.setup()
    closing = asyncio.create_task(timeout.close_idle(runner))
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise Misconfigured(f"cannot listen on {host}:{port}: {error.strerror}") from error
        yield runner.addresses[0][1]
    finally:
        closing.cancel()
        await runner.cleanup()


class _IdleTimeout:
    """Closes connections whose client has stopped in the middle of a request. aiohttp waits for ever."""

    def __init__(self) -> None:
        self._bodies: dict[object, StreamReader] = {}  # Of the requests that are being handled.
        self._received: dict[object, int] = {}  # Each waiting connection's bytes of body at the last look.

    @web.middleware
    async def track(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._bodies[request.protocol] = request.content
        self._received.pop(request.protocol, None)
        try:
            return await handler(request)
        finally:
            del self._bodies[request.protocol]

    async def close_idle(self, runner: web.AppRunner) -> None:
        while runner.server:
            before, self._received = self._received, {}
            for connection in runner.server.connections:
                body = self._bodies.get(connection)
                if body and body.is_eof():  # The request is whole, and the client waits for our answer.
                    continue
                self._received[connection] = body.total_bytes if body else 0
                if self._received[connection] == before.get(connection):
                    connection.force_close()
            await asyncio.sleep(IDLE_S)
