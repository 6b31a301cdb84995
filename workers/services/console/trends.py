"""Trends, and teaching a head from one."""

import threading
import time

from aiohttp import web

from streams.errors import Misconfigured
from streams.events import Post
from streams.times import DAY_S
from streams.trends.detected import DetectedTrend, find_detected, raised_since
from streams.trends.matches import count_matches
from workers.pools.detected_trends import Describer
from workers.services.console.request import RequestContext

LISTED, MEMBERS, MATCHES = 200, 50, 20
NO_TREND = "There is no such trend, or it has expired."

_teaching = threading.Lock()


def show_trends(visit: RequestContext) -> web.Response:
    database = visit.resources.database
    return visit.page(
        "trends",
        trends=Describer(database).ranked(raised_since(database, time.time() - DAY_S, LISTED)),
        heads=[head for _, head in sorted(visit.resources.snapshot().trend_heads.by_name.items())],
        matches=count_matches(database),
    )


def show_trend(visit: RequestContext, code: int = 200, problem: str = "") -> web.Response:
    resources = visit.resources
    if not (raised := find_detected(resources.database, visit["id"])):
        return visit.refusal(404, NO_TREND)
    return visit.page(
        "trend",
        code,
        trend=Describer(resources.database).describe(raised),
        posts=_members(visit, raised)[:MEMBERS],
        labels=resources.snapshot().labels,
        problem=problem,
    )


def teach(visit: RequestContext) -> web.Response:
    from workers.offline.few_shot import teach_head  # Slow to import, and seldom needed.

    resources, label = visit.resources, visit["label"].strip()
    if not (raised := find_detected(resources.database, visit["id"])):
        return visit.refusal(404, NO_TREND)
    # Only the trend's own posts: `teach_head` would also read any file that it is given.
    ticked = set(visit.fields.getall("example", []))
    examples = [post.uri for post in _members(visit, raised) if post.uri in ticked]
    try:
        with _teaching:
            name = _free_name(visit, label)
            lesson = teach_head(resources, label, examples, medium=raised.medium, name=name)
    except Misconfigured as error:
        return show_trend(visit, 409, f"Not taught: {error}.")
    return visit.page("lesson", lesson=lesson, shown=lesson.shown(MATCHES))


def _members(visit: RequestContext, raised: DetectedTrend) -> list[Post]:
    kept = visit.resources.archive.posts(raised.members)
    return [kept[uri] for uri in raised.members if uri in kept]


def _free_name(visit: RequestContext, label: str) -> str:
    """To replace a head that is at work is for the command line."""
    name = visit["name"].strip() or label
    if name in {head.name for head in visit.resources.snapshot().trend_heads.live}:
        raise Misconfigured(f"a head named {name} is at work already; give this one another name")
    return name
