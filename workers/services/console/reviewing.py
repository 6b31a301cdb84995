"""The queue, and the page on which one post is reviewed."""

import time
from typing import NamedTuple

from aiohttp import web

from streams.labeler.reports import close_appeals
from streams.ledger.case import Case
from streams.ledger.queries import ruled_at
from streams.ledger.review_queue import Mark, Queue, Waiting
from streams.storage.health import reports
from streams.times import DAY_S
from workers.resources import Resources
from workers.services.console.request import RequestContext, link, redirect
from workers.services.console.review_view import ReviewView

PAGE = 50
RECENT = 8


class Progress(NamedTuple):
    """A reviewer's last day."""

    decided: int
    recent: list[tuple[Mark, str]]  # Each with what became of it.
    ledger_runs: bool


def show_queue(visit: RequestContext) -> web.Response:
    resources, start = visit.resources, visit.number("start")
    waiting, cases = _waiting(resources, visit["kind"], PAGE + 1, start)
    posts = resources.archive.posts(cases)
    rows = []
    for each in waiting[:PAGE]:
        decision, post = cases[each.uri].decision if each.uri in cases else None, posts.get(each.uri)
        rows.append((each, decision, post if post and decision and post.cid == decision.cid else None))
    return visit.page(
        "queue",
        rows=rows,
        counts=Queue(resources.database).counts(),
        earlier=max(start - PAGE, 0) if start else None,
        later=start + PAGE if len(waiting) > PAGE else None,
        progress=_progress(visit),
    )


def show_next(visit: RequestContext) -> web.Response:
    waiting, _ = _waiting(visit.resources, visit["kind"], 1, free_for=visit.reviewer)
    if not waiting:
        return redirect(link("/", kind=visit["kind"], done=1))
    return redirect(link("/post", uri=waiting[0].uri, kind=visit["kind"]))


def show_post(visit: RequestContext, code: int = 200, problem: str = "") -> web.Response:
    seen_ms = int(time.time() * 1000)  # Before anything is read, so that nothing later passes as seen.
    dossier = ReviewView(visit.resources, visit["uri"].strip())
    if not (dossier.case or dossier.appeals):
        return visit.refusal(404, "Nothing is kept of that post: it is still on its way, or too old.")
    cid = dossier.decision.cid if dossier.decision else ""
    Queue(visit.resources.database).mark(dossier.uri, cid, visit.reviewer, "open")
    others = [
        mark
        for mark in dossier.marks
        if mark.cid == cid
        and (
            (mark.state == "open" and mark.reviewer != visit.reviewer)
            or (mark.state == "ruled" and _outcome(mark, dossier.case) == "waiting")
        )
    ]
    return visit.page(
        "post",
        code,
        d=dossier,
        others=others,
        seen_ms=seen_ms,
        problem=problem,
        again=bool(problem) and visit["cid"] == cid,  # Then the form is shown as it was sent.
        progress=_progress(visit),
    )


def skip(visit: RequestContext) -> web.Response:
    Queue(visit.resources.database).mark(visit["uri"], visit["cid"], visit.reviewer, "skipped")
    return show_next(visit)


def _waiting(
    resources: Resources, kind: str, limit: int, start: int = 0, free_for: str | None = None
) -> tuple[list[Waiting], dict[str, Case]]:
    """The labeler closes a deleted post's appeal, but it may be behind, or not running."""
    closed: set[str] = set()
    while True:
        waiting = Queue(resources.database).waiting(kind, limit, start, free_for=free_for)
        cases = resources.archive.cases(each.uri for each in waiting)
        if not (deleted := {uri for uri, case in cases.items() if case.deleted} - closed):
            return waiting, cases
        close_appeals(resources.database, deleted)
        closed |= deleted


def _progress(visit: RequestContext) -> Progress:
    database = visit.resources.database
    marks = Queue(database).rulings_of(visit.reviewer, time.time() - DAY_S)
    cases = visit.resources.archive.cases(mark.uri for mark in marks[:RECENT])
    recent = [(mark, _outcome(mark, cases.get(mark.uri))) for mark in marks[:RECENT]]
    return Progress(len(marks), recent, any(beat.pool == "ledger" for beat in reports(database)[0]))


def _outcome(mark: Mark, case: Case | None) -> str:
    if case and case.deleted:
        return "deleted"
    if case and case.cid != mark.cid:
        return "edited"
    if not (case and case.decision) or ruled_at(case, mark.cid) < round(mark.at, 3):
        return "waiting"
    return ", ".join(f"labelled {label.val}" for label in case.decision.labels) or "approved"
