"""The list of trends, and a trend's page."""

from aiohttp import web

from streams.trends.detected import find_detected
from streams.trends.matches import count_matches
from workers.pools.trend.detected import TrendDescriber, members_of
from workers.services.console.request import RequestContext


def show_trends(request: RequestContext) -> web.Response:
    database = request.database
    return request.page(
        "trends",
        trends=TrendDescriber(database).last_day(),
        heads=[head for _, head in sorted(request.registry.snapshot().trend_heads.by_name.items())],
        matches=count_matches(database),
    )


def show_trend(request: RequestContext, code: int = 200, problem: str = "") -> web.Response:
    if not (trend := find_detected(request.database, request["id"])):
        return request.refusal(404, "There is no such trend, or it has expired.")
    return request.page(
        "trend",
        code,
        trend=TrendDescriber(request.database).describe(trend),
        posts=members_of(request.database, trend),
        labels=request.registry.snapshot().labels,
        problem=problem,
    )
