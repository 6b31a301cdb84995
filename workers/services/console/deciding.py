"""From a reviewer's form to a ruling on the bus."""

import time

from aiohttp import web

from streams.errors import Misconfigured, Unavailable
from streams.labeler.reports import close_appeals
from streams.ledger.queries import ruled_at
from streams.ledger.review_queue import ReviewQueue
from workers.admin import review
from workers.admin.corrections import store_correction
from workers.services.console.request import RequestContext
from workers.services.console.review_view import ReviewView
from workers.services.console.reviewing import show_next, show_post

MAX_CHARACTERS = 2000  # Of a reason, or a caption.


def decide(request: RequestContext) -> web.Response:
    """A decision that cannot be taken comes back as it was typed."""
    try:
        _decide(request, ReviewView(request))
    except Misconfigured as error:
        return show_post(request, 409, f"Not saved: {error}.")
    except Unavailable as error:
        return show_post(request, 503, f"Perhaps not saved ({error}). Send it again.")
    return show_next(request)


def dismiss(request: RequestContext) -> web.Response:
    """Close an appeal that has no decision to appeal against."""
    if ReviewView(request).decision:
        return show_post(request, 409, "The post has been judged meanwhile, so its appeal needs a decision.")
    close_appeals(request.database, [request["uri"]])
    return show_next(request)


def _decide(request: RequestContext, view: ReviewView) -> None:
    database, uri, cid = request.database, view.uri, request["cid"]
    labels = request.fields.getall("label", [])
    if not (case := view.case) or view.deleted or not cid:
        raise Misconfigured("the post is gone")
    if not (reason := _words("reason", request["reason"])):
        raise Misconfigured("a decision needs its reason")
    _check_for_conflicts(request, view)
    post = view.post if case.decided_cid == cid else None
    captions = {
        media.index: _words("caption", typed)
        for media in (view.media_views if post else ())
        if (typed := request[f"caption{media.index}"]).split() not in ([], media.caption.split())
    }
    if not all(view.media_views[index].kept for index in captions):
        raise Misconfigured("the frames of that caption are no longer kept, so send the decision without it")
    at = review.next_ruling_time(case, cid)
    message = review.rule(
        database, request.registry, uri, labels, cid=cid, reason=reason, reviewer=request.reviewer, at=at
    )
    if post:
        for index, caption in captions.items():
            store_correction(database, request.blobs, post, index, caption)
    request.send(message)
    ReviewQueue(database).mark(uri, cid, request.reviewer, "ruled", at)
    if case.decided_cid == cid:  # Else the appeal may be of the edit, which nobody has seen.
        close_appeals(database, [uri])


def _check_for_conflicts(request: RequestContext, view: ReviewView) -> None:
    """Nobody overrules a colleague, or closes an appeal, without having seen it."""
    seen, cid = request.number("seen") / 1000, request["cid"]
    rulings = [mark for mark in view.marks if mark.state == "ruled" and mark.cid == cid]
    own = {mark.at for mark in rulings if mark.reviewer == request.reviewer}
    times = {mark.at for mark in rulings} | {ruled_at(view.case, cid) if view.case else 0}
    if any(seen < at <= time.time() for at in times - own):
        raise Misconfigured("someone else has just ruled on this post. Send yours again to overrule them")
    if any(seen < appeal.at <= time.time() for appeal in view.appeals):
        raise Misconfigured("the author has just appealed. Read the appeal, and send yours again")


def _words(what: str, typed: str) -> str:
    if len(words := " ".join(typed.split())) > MAX_CHARACTERS:
        raise Misconfigured(f"a {what} has at most {MAX_CHARACTERS:,} characters")
    return words
