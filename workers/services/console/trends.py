"""Trends, and teaching a head from one."""

import threading
import time

from aiohttp import web

from streams.errors import Misconfigured
from streams.times import DAY_S
from streams.trends.detected import detected_since, find_detected
from streams.trends.matches import count_matches
from workers.pools.trend.detected import Describer, members_of
from workers.services.console.request import RequestContext

LISTED, MEMBERS, MATCHES = 200, 50, 20
NO_TREND = "There is no such trend, or it has expired."

_teaching = threading.Lock()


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
        return request.refusal(404, NO_TREND)
    return request.page(
        "trend",
        code,
        trend=Describer(request.database).describe(raised),
        posts=members_of(request.database, raised)[:MEMBERS],
        labels=request.registry.snapshot().labels,
        problem=problem,
    )


def teach(request: RequestContext) -> web.Response:
    from workers.offline.few_shot import teach_head  # Slow to import, and seldom needed.

    label = request["label"].strip()
    if not (raised := find_detected(request.database, request["id"])):
        return request.refusal(404, NO_TREND)
    ticked = set(request.fields.getall("example", []))
    examples = [post for post in members_of(request.database, raised) if post.uri in ticked]
    try:
        with _teaching:
            name = _free_name(request, label)
            result = teach_head(
                request.database, request.registry, label, examples, medium=raised.medium, name=name
            )
    except Misconfigured as error:
        return show_trend(request, 409, f"Not taught: {error}.")
    return request.page("taught", result=result, shown=result.shown(MATCHES))


def _free_name(request: RequestContext, label: str) -> str:
    """Only the command line may replace a live head."""
    name = request["name"].strip() or label
    if name in {head.name for head in request.registry.snapshot().trend_heads.live}:
        raise Misconfigured(f"a head named {name} is at work already; give this one another name")
    return name
