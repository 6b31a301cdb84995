"""From a reviewer's form to a ruling on the bus."""

import time

from aiohttp import web

from streams.errors import Misconfigured, Unavailable
from streams.ledger.queries import ruled_at
from streams.ledger.review_queue import Queue
from workers.admin import review
from workers.admin.corrections import store_correction
from workers.services.console.request import RequestContext
from workers.services.console.review_view import ReviewView
from workers.services.console.reviewing import show_next, show_post

MAX_CHARACTERS = 2000  # Of a reason, or a caption.


def decide(visit: RequestContext) -> web.Response:
    """A decision that cannot be taken comes back as it was typed."""
    try:
        _decide(visit, ReviewView(visit.resources, visit["uri"]))
    except Misconfigured as error:
        return show_post(visit, 409, f"Not saved: {error}.")
    except Unavailable as error:
        return show_post(visit, 503, f"Perhaps not saved ({error}). Send it again.")
    return show_next(visit)


def dismiss(visit: RequestContext) -> web.Response:
    """Close an appeal that has no decision to appeal against."""
    if ReviewView(visit.resources, visit["uri"]).decision:
        return show_post(visit, 409, "The post has been judged meanwhile, so its appeal needs a decision.")
    review.ruled(visit.resources, visit["uri"])
    return show_next(visit)


def _decide(visit: RequestContext, dossier: ReviewView) -> None:
    resources, uri, cid, labels = (
        visit.resources,
        visit["uri"],
        visit["cid"],
        visit.fields.getall("label", []),
    )
    if not (case := dossier.case) or dossier.deleted or not cid:
        raise Misconfigured("the post is gone")
    if not (reason := _words("reason", visit["reason"])):
        raise Misconfigured("a decision needs its reason")
    _check_for_news(visit, dossier)
    post = dossier.post if case.cid == cid else None
    captions = {
        reel.index: _words("caption", typed)
        for reel in (dossier.reels if post else ())
        if (typed := visit[f"caption{reel.index}"]).split() not in ([], reel.caption.split())
    }
    if not all(dossier.reels[index].kept for index in captions):
        raise Misconfigured("the frames of that caption are no longer kept, so send the decision without it")
    at = round(time.time(), 3)
    message = review.rule(resources, uri, labels, cid=cid, reason=reason, reviewer=visit.reviewer, at=at)
    if post:
        for index, caption in captions.items():
            store_correction(resources, post, index, caption)
    visit.send(message)
    Queue(resources.database).mark(uri, cid, visit.reviewer, "ruled", at)
    if case.cid == cid:  # Else the appeal may be of the edit, which nobody has seen.
        review.ruled(resources, uri)


def _check_for_news(visit: RequestContext, dossier: ReviewView) -> None:
    """Nobody overrules a colleague, or closes an appeal, without having seen it."""
    seen, cid = visit.number("seen") / 1000, visit["cid"]
    rulings = [mark for mark in dossier.marks if mark.state == "ruled" and mark.cid == cid]
    own = {mark.at for mark in rulings if mark.reviewer == visit.reviewer}
    times = {mark.at for mark in rulings} | {ruled_at(dossier.case, cid) if dossier.case else 0}
    if any(seen < at <= time.time() for at in times - own):
        raise Misconfigured("someone else has just ruled on this post. Send yours again to overrule them")
    if any(seen < appeal.at <= time.time() for appeal in dossier.appeals):
        raise Misconfigured("the author has just appealed. Read the appeal, and send yours again")


def _words(what: str, typed: str) -> str:
    if len(words := " ".join(typed.split())) > MAX_CHARACTERS:
        raise Misconfigured(f"a {what} has at most {MAX_CHARACTERS:,} characters")
    return words
