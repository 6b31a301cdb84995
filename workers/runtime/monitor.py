"""What a process reports about itself: metrics and probes over HTTP, heartbeats in the database."""

import asyncio
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import structlog
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from streams.bus import Bus
from streams.errors import Misconfigured, Unavailable
from streams.ledger import dead_letters
from streams.storage import health
from streams.storage.database import Database
from streams.storage.kv import VersionedKV
from streams.topics import READERS
from workers.registry.shedding import shed_loads
from workers.runtime import metrics
from workers.runtime.shutdown import Stop
from workers.runtime.stats import PoolStats
from workers.settings import Settings, address

log = structlog.get_logger()

BEAT_EVERY_S = 2
MEASURE_EVERY_S = 15


class Monitor:
    """The probes answer from a thread of their own, so that they can tell of a stuck event loop."""

    def __init__(self, settings: Settings, database: Callable[[], Database]) -> None:
        """`database` is called when needed, because the probes must answer even while it is down."""
        self.stats: list[PoolStats] = []
        self._settings, self._database, self._id = settings, database, uuid.uuid4().hex
        self._outage: str | None = None

    def __enter__(self) -> "Monitor":
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            timeout = 10

            def do_GET(self) -> None:
                status, body = answer(self.path.partition("?")[0])
                self.send_response(status)
                self.send_header("Content-Type", CONTENT_TYPE_LATEST)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, format: str, *arguments: object) -> None:
                """Probes are too frequent to log."""

        try:
            self._server = ThreadingHTTPServer(address("monitor", self._settings.monitor), Handler)
        except OSError as error:
            raise Misconfigured(f"setting monitor: {error.strerror}") from error
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        log.info("serving /metrics, /livez and /readyz", port=self._server.server_port)
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    async def report(self, bus: Bus, stop: Stop) -> None:
        """Send heartbeats and measure lag until stopped. An outage loses only those reports."""
        await stop.together(self._keep_beating(stop), stop.cancelling(self._keep_measuring(bus, stop)))

    async def _keep_beating(self, stop: Stop) -> None:
        while not await stop.sleep(BEAT_EVERY_S):
            with suppress(Unavailable):
                await self._beat(self.stats)
        with suppress(Unavailable):
            await self._beat([])

    async def _keep_measuring(self, bus: Bus, stop: Stop) -> None:
        """A broker that is down looks idle to its consumers, so the outage is detected here."""
        pause_s = BEAT_EVERY_S
        while not await stop.sleep(pause_s):
            try:
                await self._measure(bus)
                self._outage, pause_s = None, MEASURE_EVERY_S
            except Unavailable as error:
                self._outage, pause_s = str(error), BEAT_EVERY_S
                for each in self.stats:
                    metrics.OUTAGES.labels(each.pool).inc()

    async def _measure(self, bus: Bus) -> None:
        pools = [each.pool for each in self.stats]
        if readers := [pool for pool in pools if pool in READERS]:
            metrics.set_all(metrics.LAG, await bus.lag(readers))
        if "letters" in pools:
            metrics.DEAD_LETTERS.set(await asyncio.to_thread(lambda: dead_letters.count(self._database())))
            shed = await asyncio.to_thread(lambda: shed_loads(VersionedKV(self._database())))
            metrics.set_all(metrics.SHED, dict.fromkeys(shed, 1))

    async def _beat(self, living: Sequence[PoolStats]) -> None:
        beats = [each.heartbeat() for each in living]
        losses = {each: list(each.losses) for each in self.stats}
        lost = [loss for some in losses.values() for loss in some]
        await asyncio.to_thread(lambda: health.write_health(self._database(), self._id, beats, lost))
        for each, reported in losses.items():
            del each.losses[: len(reported)]

    def _answer(self, path: str) -> tuple[int, bytes]:
        if path == "/metrics":
            return 200, generate_latest()
        if path not in ("/livez", "/readyz"):
            return 404, b"there are /metrics, /livez and /readyz\n"
        overdue = time.monotonic() - self._settings.stall_s
        faults = [f"{each.pool} is stalled" for each in self.stats if each.progressed_at < overdue]
        if path == "/readyz":
            faults += [f"{each.pool} is starting or waiting" for each in self.stats if not each.ready]
            faults += [] if self.stats else ["waiting for the bus"]
            faults += [self._outage] if self._outage else []
        return 503 if faults else 200, ("\n".join(faults or ["ok"]) + "\n").encode()
