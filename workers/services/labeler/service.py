"""`skysieve labeler serve`: builds the intake, the publisher and the server, and runs them together."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING

import structlog
from aiohttp import web

from streams.atproto.http import FetchError
from streams.atproto.tokens import TokenVerifier
from streams.bus import Bus
from streams.errors import Misconfigured
from streams.labeler import state_store
from streams.labeler.log import LabelLog
from streams.labeler.outbox import PAGE, send_due
from streams.labeler.reconciler import LabelReconciler
from streams.labeler.state_store import Heartbeat, State
from streams.times import DAY_S
from workers.admin.label_budget import measure_labels
from workers.admin.review import rule
from workers.resources import Resources
from workers.runtime import metrics
from workers.runtime.http import listening
from workers.runtime.loop import Worker
from workers.runtime.shutdown import Stop
from workers.runtime.stats import PoolStats
from workers.services.labeler import xrpc
from workers.services.labeler.account import LabelerAccount
from workers.services.labeler.feed import LabelFeed
from workers.services.labeler.intake import Intake, severities
from workers.services.labeler.reported import ReportForwarder
from workers.services.labeler.reports import MAX_BODY_BYTES, METHOD, ReportHandler

if TYPE_CHECKING:
    from workers.services.labeler.ozone_link import OzoneLink

log = structlog.get_logger()

PUBLISH_EVERY_S = 0.1
FORWARD_EVERY_S = 0.5
HEARTBEAT_EVERY_S = 2
MEASURE_EVERY_S = 5
LOOK_UP_EVERY_S = 60

# The arguments of `Stop.repeat`. The health probes watch the tasks that have stats.
Task = tuple[float, Callable[[], Awaitable[object]], PoolStats | None]


class Labeler:
    def __init__(self, resources: Resources, *, publish: bool, backfill: bool = False) -> None:
        if backfill and not publish:
            raise Misconfigured("--backfill goes with --publish")
        self.stop = Stop()
        self._resources, self._settings, self._database = resources, resources.settings, resources.database
        self._publish, self._backfill = publish, backfill
        self._account = LabelerAccount(self._settings, self._database, lambda: resources.snapshot().labels)
        self._log = LabelLog(self._database, self._account.signing_key())
        self._feed = LabelFeed(self._account.did, self._log if publish else None)
        self._link: OzoneLink | None = None
        self._declared: list[str] = []
        self._holds: set[str] = set()
        self._looked_up = asyncio.Event()

    async def run(self, host: str, port: int) -> None:
        resources, stop, through_ozone = self._resources, self.stop, self._account.through_ozone
        async with self._account.client, AsyncExitStack() as stack:
            monitor = stack.enter_context(resources.monitor())
            if not (bus := await stop.retry(lambda: stack.enter_async_context(resources.open_bus()))):
                return
            if through_ozone:
                tasks = await self._connect_to_ozone(bus)
            else:
                app, tasks = self._own_server()
                port = await stack.enter_async_context(listening(app, host, port, grace_s=5))
            await asyncio.to_thread(self._start_publishing)  # A failed start must not end the trial.
            if not through_ozone:
                log.info("serving labels", host=host, port=port)
            if not self._publish:
                log.warning("this is a shadow: nothing is published without --publish")
            measure = partial(asyncio.to_thread, measure_labels, self._database, self._settings)
            forwarder = ReportForwarder(self._database, self._account.client, resources.snapshot)
            tasks += [
                (FORWARD_EVERY_S, partial(forwarder.forward_due, bus), PoolStats("reports")),
                (HEARTBEAT_EVERY_S, self._heartbeat, None),
                (MEASURE_EVERY_S, measure, None),
                (LOOK_UP_EVERY_S, self._look_up, None),
            ]
            build = partial(
                Intake, self._database, self._settings.archive_s, through_ozone, not self._publish
            )
            intake = Worker("labeler", build, resources.snapshot, bus, stop)
            monitor.stats = [intake.stats, *(stats for _, _, stats in tasks if stats)]
            mode = "shadow" if not self._publish else "ozone" if through_ozone else "own"
            metrics.set_all(metrics.LABELER_MODE, {mode: 1})  # Last, so that a failed start raises an alert.
            jobs = (stop.cancelling(stop.repeat(*task)) for task in tasks)
            await stop.together(intake.run(), monitor.report(bus, stop), *jobs)
        await asyncio.to_thread(state_store.write, self._database, Heartbeat())

    def _own_server(self) -> tuple[web.Application, list[Task]]:
        tokens = TokenVerifier(self._account.did, self._account.client)
        reports = ReportHandler(self._database, tokens)

        async def publish() -> None:
            await self._looked_up.wait()
            await asyncio.to_thread(self._send_due, PAGE)
            await self._feed.poll()

        async def health(_: web.Request) -> web.Response:
            return xrpc.reply({"status": "ok"})

        tasks: list[Task] = []
        if self._publish:
            tasks.append((PUBLISH_EVERY_S, publish, PoolStats("publisher")))
        app = web.Application(middlewares=[xrpc.errors], client_max_size=MAX_BODY_BYTES)
        app.router.add_get("/xrpc/com.atproto.label.queryLabels", self._feed.query)
        app.router.add_get("/xrpc/com.atproto.label.subscribeLabels", self._feed.subscribe)
        app.router.add_post(f"/xrpc/{METHOD}", reports.create)
        app.router.add_get("/xrpc/_health", health)
        app.on_shutdown.append(self._feed.close)
        return app, tasks

    async def _connect_to_ozone(self, bus: Bus) -> list[Task]:
        from workers.services.labeler.ozone_link import OzoneLink  # The SDK's client is slow to import.

        make_claim = partial(rule, self._database, self._resources.registry)
        link = self._link = OzoneLink(self._settings, self._account, make_claim, self._resources.ledger)
        await self.stop.retry(link.log_in)

        async def exchange() -> None:
            await self._looked_up.wait()
            await link.exchange(bus, self._log if self._publish else None, partial(self._send_due, 1))

        return [(PUBLISH_EVERY_S, exchange, PoolStats("publisher"))]

    def _start_publishing(self) -> None:
        if self._publish and not self.stop.requested:
            publisher = self._account.did + (" through Ozone" if self._account.through_ozone else "")
            reconciler = LabelReconciler(self._database, severities(self._resources.snapshot()))
            reconciler.start_publishing(publisher, time.time(), backfill=self._backfill)

    def _send_due(self, limit: int) -> int:
        settings = self._settings
        budget = {
            1: settings.labels_per_second,
            3600: settings.labels_per_hour,
            DAY_S: settings.labels_per_day,
        }
        sent = send_due(self._database, self._log, budget, self._declared, time.time(), limit)
        metrics.LABELS_PUBLISHED.inc(sent)
        return sent

    async def _look_up(self) -> None:
        try:
            await self._account.look_up()
        except FetchError as error:
            log.warning("using what was last fetched of the labeler's account", cause=str(error))
        await self._heartbeat()
        self._looked_up.set()

    async def _heartbeat(self) -> None:
        """Store the server's state for `doctor`, and reload what commands may have changed."""
        subscribers = list(self._feed.subscribers.values())
        metrics.SUBSCRIBERS.set(len(subscribers))
        trouble = self._link.trouble if self._link else None
        heartbeat = Heartbeat(time.time(), self._publish, subscribers, self._feed.future_cursor, trouble)

        def exchange() -> set[str]:
            state_store.write(self._database, heartbeat)
            self._declared, self._log.key = self._account.declared(), self._account.signing_key()
            return set(state_store.read(self._database, State).holds)

        holds = await asyncio.to_thread(exchange)
        for val in holds - self._holds:
            log.error("the breaker holds a label", val=val, remedy="skysieve labeler release, or discard")
        self._holds = holds
