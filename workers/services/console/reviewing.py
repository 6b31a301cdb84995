"""The queue, and the page on which one post is reviewed."""

import time
from typing import NamedTuple

from aiohttp import web

from streams.labeler.reports import close_appeals
from streams.ledger.archive import Archive
from streams.ledger.case import Case
from streams.ledger.queries import ruled_at
from streams.ledger.review_queue import Mark, ReviewQueue, Waiting
from streams.storage.database import Database
from streams.storage.health import reports
from streams.times import DAY_S
from workers.services.console.request import RequestContext, link, redirect
from workers.services.console.review_view import ReviewView

PAGE = 50
RECENT = 8


class Progress(NamedTuple):
    """A reviewer's last day."""

    decided: int
    recent: list[tuple[Mark, str]]  # Each with what became of it.
    ledger_runs: bool


def show_queue(request: RequestContext) -> web.Response:
    database, start = request.database, request.number("start")
    waiting, cases = _waiting(database, request["kind"], PAGE + 1, start)
    posts = Archive(database).posts(cases)
    rows = []
    for each in waiting[:PAGE]:
        decision, post = cases[each.uri].decision if each.uri in cases else None, posts.get(each.uri)
        rows.append((each, decision, post if post and decision and post.cid == decision.cid else None))
    return request.page(
        "queue",
        rows=rows,
        counts=ReviewQueue(database).counts(),
        earlier=max(start - PAGE, 0) if start else None,
        later=start + PAGE if len(waiting) > PAGE else None,
        progress=_progress(request),
    )


def show_next(request: RequestContext) -> web.Response:
    waiting, _ = _waiting(request.database, request["kind"], 1, free_for=request.reviewer)
    if not waiting:
        return redirect(link("/", kind=request["kind"], done=1))
    return redirect(link("/post", uri=waiting[0].uri, kind=request["kind"]))


def show_post(request: RequestContext, code: int = 200, problem: str = "") -> web.Response:
    seen_ms = int(time.time() * 1000)  # Before anything is read, so that nothing later passes as seen.
    view = ReviewView(request)
    if not (view.case or view.appeals):
        return request.refusal(404, "Nothing is kept of that post: it is still on its way, or too old.")
    cid = view.decision.cid if view.decision else ""
    ReviewQueue(request.database).mark(view.uri, cid, request.reviewer, "open")
    others = [
        mark
        for mark in view.marks
        if mark.cid == cid
        and (
            (mark.state == "open" and mark.reviewer != request.reviewer)
            or (mark.state == "ruled" and _outcome(mark, view.case) == "waiting")
        )
    ]
    return request.page(
        "post",
        code,
        d=view,
        others=others,
        seen_ms=seen_ms,
        problem=problem,
        again=bool(problem) and request["cid"] == cid,  # Then the form is shown as it was sent.
        progress=_progress(request),
    )


def skip(request: RequestContext) -> web.Response:
    ReviewQueue(request.database).mark(request["uri"], request["cid"], request.reviewer, "skipped")
    return show_next(request)


def _waiting(
    database: Database, kind: str, limit: int, start: int = 0, free_for: str | None = None
) -> tuple[list[Waiting], dict[str, Case]]:
    """The labeler closes a deleted post's appeal, but it may be behind, or not running."""
    closed: set[str] = set()
    while True:
        waiting = ReviewQueue(database).waiting(kind, limit, start, free_for=free_for)
        cases = Archive(database).cases(each.uri for each in waiting)
        if not (deleted := {uri for uri, case in cases.items() if case.deleted} - closed):
            return waiting, cases
        close_appeals(database, deleted)
        closed |= deleted


def _progress(request: RequestContext) -> Progress:
    database = request.database
    marks = ReviewQueue(database).rulings_of(request.reviewer, time.time() - DAY_S)
    cases = request.archive.cases(mark.uri for mark in marks[:RECENT])
    recent = [(mark, _outcome(mark, cases.get(mark.uri))) for mark in marks[:RECENT]]
    return Progress(len(marks), recent, any(beat.pool == "ledger" for beat in reports(database)[0]))


def _outcome(mark: Mark, case: Case | None) -> str:
    if case and case.deleted:
        return "deleted"
    if case and case.decided_cid != mark.cid:
        return "edited"
    if not (case and case.decision) or ruled_at(case, mark.cid) < round(mark.at, 3):
        return "waiting"
    return ", ".join(f"labelled {label.val}" for label in case.decision.labels) or "approved"
