"""The pipeline's health: `skysieve status`, sampled while the console runs, and plotted."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from aiohttp import web

from streams.bus import Bus
from streams.errors import Misconfigured, Unavailable
from streams.storage.database import Database
from workers.admin.status import PoolStatus, Status, gather_status
from workers.runtime.stats import PoolStats
from workers.services.console.request import RequestContext
from workers.settings import Settings

EVERY_S = 5
STALE_S = 3 * EVERY_S  # A call to a server that is down can take much longer than this to fail.
KEPT_S = 3600
NARROWEST_S = 120
POINTS = 120


class Plot(NamedTuple):
    """An SVG path in a box of 100 by 100, from 0 at the bottom to `top`."""

    path: str
    top: float
    last: float | None


def plot(samples: Sequence[tuple[float, float | None]], start: float, end: float) -> Plot:
    """Where several samples fall on one point, the highest is drawn. A None leaves a gap in the line."""
    highest = max((value or 0 for _, value in samples), default=0)
    power = 10 ** math.floor(math.log10(max(highest, 1)))
    top = next(step * power for step in (1, 2, 5, 10) if step * power >= highest)
    path, pen_up = "", True
    for point, group in groupby(samples, lambda sample: round((sample[0] - start) / (end - start) * POINTS)):
        values = [value for _, value in group if value is not None]
        if values:
            place = f"{100 * point / POINTS:.1f},{100 - 100 * max(values) / top:.1f}"
            path += f"M{place}h0" if pen_up else f"L{place}"
        pen_up = not values
    return Plot(path, top, samples[-1][1] if samples else None)


class Health:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, Status | None]] = deque(maxlen=KEPT_S // EVERY_S)
        self._fault = ""
        self.stats = PoolStats("console")

    async def watch(self, database: Database, settings: Settings, bus: Bus) -> None:
        while True:
            try:
                status, self._fault = await gather_status(database, settings, bus), ""
                self.stats.progress()
            except (Unavailable, Misconfigured) as error:
                status, self._fault = None, str(error)
                self.stats.outage()
            self._samples.append((time.time(), status))
            await asyncio.sleep(EVERY_S)

    def show(self, request: RequestContext) -> web.Response:
        samples, now = list(self._samples), time.time()
        start = min([now - NARROWEST_S, *(at for at, _ in samples[:1])])
        at, status = next((each for each in reversed(samples) if each[1]), (now, None))

        def of(value: Callable[[Status], float | None]) -> Plot:
            return plot([(at, value(status) if status else None) for at, status in samples], start, now)

        def of_pool(name: str, field: str) -> Plot:
            return of(lambda status: getattr(_pool(status, name), field, None))

        charts = {
            "Posts a second": of_pool("risk", "out_per_s"),
            "Events waiting": of(lambda status: sum(pool.lag for pool in status.pools)),
            "Longest wait, in seconds": of(lambda status: max(pool.oldest_s or 0 for pool in status.pools)),
            "Firehose delay, in seconds": of(lambda status: status.firehose_delay_s),
        }
        pools = [
            (pool, of_pool(pool.name, "lag"), of_pool(pool.name, "out_per_s"))
            for pool in (status.pools if status else ())
        ]
        fault = self._fault or ("the bus or the database is not answering" if now - at > STALE_S else "")
        return request.page(
            "health", status=status, at=at, fault=fault, charts=charts, pools=pools, width_s=now - start
        )


def _pool(status: Status, name: str) -> PoolStatus | None:
    """A sample from before the labeler started has no row for it."""
    return next((pool for pool in status.pools if pool.name == name), None)
