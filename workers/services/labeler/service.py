"""`skysieve labeler serve`: the intake, the publisher and the server, side by side in one process."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import structlog
from aiohttp import web

from streams.atproto.fetch import BlobFetcher
from streams.atproto.tokens import Tokens
from streams.bus import Bus
from streams.errors import Misconfigured
from streams.labeler import state_store
from streams.labeler.directory import Directory, Unresolved
from streams.labeler.log import LabelLog
from streams.labeler.outbox import PAGE, send_due
from streams.labeler.state_store import Heartbeat, State
from streams.topics import JUSTIFICATIONS, LABELS
from workers.admin.label_budget import measure_labels
from workers.resources import Resources
from workers.runtime import metrics
from workers.runtime.http import listening
from workers.runtime.loop import Worker
from workers.runtime.shutdown import Stop
from workers.runtime.stats import PoolStats
from workers.services.labeler import xrpc
from workers.services.labeler.account import LabelerAccount, desk_of, open_directory
from workers.services.labeler.feed import LabelFeed
from workers.services.labeler.intake import Intake
from workers.services.labeler.reports import MAX_BODY_BYTES, METHOD, ReportHandler

if TYPE_CHECKING:
    from workers.services.labeler.ozone_link import OzoneLink

log = structlog.get_logger()

TICK_S = 0.1
PULSE_S = 2
MEASURE_S = 5
LOOK_UP_S = 60


class PeriodicTask(NamedTuple):
    pause_s: float
    work: Callable[[], Awaitable[object]]
    stats: PoolStats | None = None  # For one that the probes watch.


class Labeler:
    def __init__(self, resources: Resources, *, publish: bool, backfill: bool = False) -> None:
        if backfill and not publish:
            raise Misconfigured("--backfill goes with --publish")
        self.stop = Stop()
        self._resources, self._publish, self._backfill = resources, publish, backfill
        self._account = LabelerAccount(resources)
        self._labels = LabelLog(resources.database, self._account.signing_key())
        self._feed = LabelFeed(self._account.did, self._labels if publish else None)
        self._declared: list[str] = []
        self._holds: set[str] = set()
        self._link: OzoneLink | None = None
        self._looked_up = asyncio.Event()

    async def run(self, host: str, port: int) -> None:
        resources, stop = self._resources, self.stop
        async with AsyncExitStack() as stack:
            monitor = stack.enter_context(resources.monitor())
            if not (bus := await stop.persist(lambda: stack.enter_async_context(resources.open_bus()))):
                return
            directory = await stack.enter_async_context(open_directory(resources))
            if self._account.through_ozone:
                steps = await self._through_ozone(bus, directory)
            else:
                steps = await self._on_its_own(bus, directory, stack, host, port)
            steps += [
                PeriodicTask(PULSE_S, self._pulse),
                PeriodicTask(MEASURE_S, partial(asyncio.to_thread, measure_labels, resources)),
                PeriodicTask(LOOK_UP_S, partial(self._look_up, directory)),
            ]
            build = partial(Intake, resources, shadow=not self._publish)
            intake = Worker("labeler", build, resources.snapshot, bus, stop, topics=[LABELS, JUSTIFICATIONS])
            if not self._publish:
                log.warning("this is a shadow: nothing is published without --publish")
            monitor.stats = [intake.stats, *(step.stats for step in steps if step.stats)]
            mode = "shadow" if not self._publish else "ozone" if self._account.through_ozone else "own"
            metrics.set_all(metrics.LABELER_MODE, {mode: 1})  # Only now: one that cannot start is missing.
            repeated = (stop.cancelling(self._repeat(step)) for step in steps)
            await stop.together(intake.run(), monitor.report(bus, stop), *repeated)
        await asyncio.to_thread(state_store.write, resources.database, Heartbeat())

    async def _on_its_own(
        self, bus: Bus, directory: Directory, stack: AsyncExitStack, host: str, port: int
    ) -> list[PeriodicTask]:
        settings, feed = self._resources.settings, self._feed
        fetcher = await stack.enter_async_context(BlobFetcher(settings.plc_url, settings.allow_loopback))
        complaints = ReportHandler(self._resources, Tokens(self._account.did, directory))
        port = await stack.enter_async_context(listening(_app(feed, complaints), host, port, grace_s=5))
        await self._start()  # Only now, so that a start that failed does not end the trial.
        log.info("serving labels", host=host, port=port)

        async def publish() -> None:
            await self._looked_up.wait()
            await asyncio.to_thread(self._send_due, PAGE)
            await feed.look()

        reports = PeriodicTask(0.5, partial(complaints.pass_on, bus, fetcher), PoolStats("reports"))
        return (
            [reports, PeriodicTask(TICK_S, publish, PoolStats("publisher"))] if self._publish else [reports]
        )

    async def _through_ozone(self, bus: Bus, directory: Directory) -> list[PeriodicTask]:
        from workers.services.labeler.ozone_link import OzoneLink  # The SDK's client is slow to import.

        link = self._link = OzoneLink(self._resources, self._account, bus, directory)
        await self.stop.persist(link.log_in)
        await self._start()

        async def exchange() -> None:
            await self._looked_up.wait()
            await link.round(self._labels if self._publish else None, partial(self._send_due, 1))

        return [PeriodicTask(TICK_S, exchange, PoolStats("publisher"))]

    async def _start(self) -> None:
        if self._publish and not self.stop.requested:
            publisher = self._account.did + (" through Ozone" if self._account.through_ozone else "")
            desk = desk_of(self._resources)
            await asyncio.to_thread(desk.start_publishing, publisher, time.time(), backfill=self._backfill)

    async def _repeat(self, step: PeriodicTask) -> None:
        while not self.stop.requested:
            await self.stop.persist(step.work, step.stats)
            if step.stats:
                step.stats.progress()
            await self.stop.sleep(step.pause_s)

    def _send_due(self, most: int) -> int:
        settings = self._resources.settings
        budget = {
            1: settings.labels_per_second,
            3600: settings.labels_per_hour,
            86_400: settings.labels_per_day,
        }
        sent = send_due(self._resources.database, self._labels, budget, self._declared, time.time(), most)
        metrics.LABELS_PUBLISHED.inc(sent)
        return sent

    async def _look_up(self, directory: Directory) -> None:
        try:
            await self._account.look_up(directory)
        except Unresolved as error:
            log.warning("going by what was last known of the labeler's account", cause=str(error))
        await self._pulse()
        self._looked_up.set()

    async def _pulse(self) -> None:
        """Tell `doctor` how things are, and take up what commands have changed."""
        subscribers = list(self._feed.subscribers.values())
        metrics.SUBSCRIBERS.set(len(subscribers))
        trouble = self._link.trouble if self._link else None
        pulse = Heartbeat(time.time(), self._publish, subscribers, self._feed.future_cursor, trouble)

        def exchange() -> set[str]:
            state_store.write(self._resources.database, pulse)
            self._declared, self._labels.key = self._account.declared(), self._account.signing_key()
            return set(state_store.read(self._resources.database, State).holds)

        holds = await asyncio.to_thread(exchange)
        for val in holds - self._holds:
            log.error("the breaker holds a label", val=val, remedy="skysieve labeler release, or discard")
        self._holds = holds


def _app(feed: LabelFeed, complaints: ReportHandler) -> web.Application:
    async def health(_: web.Request) -> web.Response:
        return xrpc.reply({"status": "ok"})

    async def hang_up(_: web.Application) -> None:
        feed.hang_up()

    app = web.Application(middlewares=[xrpc.errors], client_max_size=MAX_BODY_BYTES)
    app.router.add_get("/xrpc/com.atproto.label.queryLabels", feed.query)
    app.router.add_get("/xrpc/com.atproto.label.subscribeLabels", feed.subscribe)
    app.router.add_post(f"/xrpc/{METHOD}", complaints.create)
    app.router.add_get("/xrpc/_health", health)
    app.on_shutdown.append(hang_up)
    return app
