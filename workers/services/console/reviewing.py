"""The queue, and the page on which one post, profile or account is reviewed."""

from collections.abc import Callable

from aiohttp import web

from streams.atproto.record_types import subject_name
from streams.errors import Misconfigured
from streams.labeler.reports import close_appeals
from streams.ledger.case import Case
from streams.ledger.groups import group_kind
from streams.ledger.review_marks import open_post, skip_post
from streams.ledger.review_queue import ReviewQueue, Waiting
from workers.admin.links import subject_of, uri_candidates
from workers.services.console.history import progress_of
from workers.services.console.request import RequestContext, redirect
from workers.services.console.review_view import ReviewView

PAGE = 50


def show_queue(request: RequestContext) -> web.Response:
    queue, start = ReviewQueue(request.database), request.number("start")
    waiting, cases = _without_deleted(request, lambda: queue.waiting(request["kind"], PAGE + 1, start))
    firsts = {each.uri: uri for each in waiting if group_kind(each.uri) for uri in queue.members(each.uri, 1)}
    posts = request.archive.posts([*cases, *firsts.values()])
    rows = []
    for each in waiting[:PAGE]:
        decision, post = cases[each.uri].decision if each.uri in cases else None, posts.get(each.uri)
        post = post if post and decision and post.cid == decision.cid else None
        rows.append((each, decision, posts.get(firsts[each.uri]) if each.uri in firsts else post))
    return request.page(
        "queue",
        rows=rows,
        subject_name=subject_name,
        counts=queue.counts(),
        earlier=max(start - PAGE, 0) if start else None,
        later=start + PAGE if len(waiting) > PAGE else None,
        progress=progress_of(request),
    )


def show_next(request: RequestContext) -> web.Response:
    queue = ReviewQueue(request.database)
    taken, _ = _without_deleted(request, lambda: queue.take_next(request["kind"], request.reviewer))
    return redirect(request.link("/post", uri=taken[0].uri) if taken else request.link("/", done=1))


def find(request: RequestContext) -> web.Response:
    """Open what was typed or pasted: a URI, a DID, a `bsky.app` link, a group's id or a file's path."""
    try:
        uris = uri_candidates(subject_of(request.archive, request.settings, request["uri"].strip()))
    except Misconfigured as error:
        return request.refusal(404, f"Not found: {error}.")
    case = next(request.archive.walk(uris), None)
    if group_kind(uris[0]) and not case:
        return redirect(request.link("/group", uri=uris[0]))
    if (uri := case.uri if case else uris[0]) != request["uri"]:
        return redirect(request.link("/post", uri=uri))
    return show_post(request)


def show_post(request: RequestContext, code: int = 200, problem: str = "") -> web.Response:
    view = ReviewView(request)
    if not (view.case or view.appeals):
        return request.refusal(404, "Nothing is kept of that post: it is still on its way, or too old.")
    open_post(request.database, view.uri, request.reviewer)
    return request.page(
        "account" if view.subject == "account" else "post",
        code,
        view=view,
        problem=problem,
        again=bool(problem) and request["cid"] == view.seen.cid,  # Then the form is shown as it was sent.
        progress=progress_of(request),
    )


def skip(request: RequestContext) -> web.Response:
    skip_post(request.database, request["uri"], request.reviewer)
    return show_next(request)


def _without_deleted(
    request: RequestContext, fetch: Callable[[], list[Waiting]]
) -> tuple[list[Waiting], dict[str, Case]]:
    """The labeler closes a deleted post's appeal, but it may be behind, or not running."""
    closed: set[str] = set()
    while True:
        waiting = fetch()
        cases = request.archive.cases(each.uri for each in waiting)
        if not (deleted := {uri for uri, case in cases.items() if case.deleted} - closed):
            return waiting, cases
        close_appeals(request.database, deleted)
        closed |= deleted
