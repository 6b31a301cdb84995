"""The list of trends, and a trend's page."""

import time

from aiohttp import web

from streams.times import DAY_S
from streams.trends.detected import detected_since, find_detected
from streams.trends.matches import count_matches
from workers.pools.trend.detected import Describer, members_of
from workers.services.console.request import RequestContext

LISTED = 200


def show_trends(request: RequestContext) -> web.Response:
    database = request.database
    return request.page(
        "trends",
        trends=Describer(database).ranked(detected_since(database, time.time() - DAY_S, LISTED)),
        heads=[head for _, head in sorted(request.registry.snapshot().trend_heads.by_name.items())],
        matches=count_matches(database),
    )


def show_trend(request: RequestContext, code: int = 200, problem: str = "") -> web.Response:
    if not (raised := find_detected(request.database, request["id"])):
        return request.refusal(404, "There is no such trend, or it has expired.")
    return request.page(
        "trend",
        code,
        trend=Describer(request.database).describe(raised),
        posts=members_of(request.database, raised),
        labels=request.registry.snapshot().labels,
        problem=problem,
    )
