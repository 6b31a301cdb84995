"""Turns a reviewer's form into a ruling."""

from collections.abc import Collection, Mapping
from types import MappingProxyType

from aiohttp import web

from streams.errors import Misconfigured, Unavailable
from streams.labeler.reports import close_appeals
from streams.ledger import review_marks
from workers.admin import review
from workers.admin.corrections import store_correction
from workers.services.console.rendering import caption_digest
from workers.services.console.request import RequestContext
from workers.services.console.review_view import ReviewView, Seen
from workers.services.console.reviewing import show_next, show_post

MAX_CHARACTERS = 2000  # Of a reason, or a caption.


def decide(request: RequestContext) -> web.Response:
    """If the decision cannot be saved, the form is shown again as it was filled in."""
    try:
        view, seen = ReviewView(request), _seen(request)
        save_ruling(request, view, seen, chosen_labels(request), request["reason"], _captions(request, view))
    except Misconfigured as error:
        return show_post(request, 409, f"Not saved: {error}.")
    except Unavailable as error:
        return show_post(request, 503, f"Perhaps not saved ({error}). Send it again.")
    return show_next(request)


def dismiss(request: RequestContext) -> web.Response:
    """Close an appeal that has no decision to appeal against."""
    if ReviewView(request).decision:
        return show_post(request, 409, "The post has been judged meanwhile, so its appeal needs a decision.")
    close_appeals(request.database, [request["uri"]], up_to=_seen(request).appeal)
    return show_next(request)


def chosen_labels(request: RequestContext) -> list[str]:
    """An approval has its own box, so that a form that was sent untouched approves nothing."""
    labels = request.fields.getall("label", [])
    if bool(labels) == bool(request["approve"]):
        raise Misconfigured("choose either labels or No label")
    return labels


def save_ruling(
    request: RequestContext,
    view: ReviewView,
    seen: Seen,
    labels: Collection[str],
    reason: str,
    captions: Mapping[int, str] = MappingProxyType({}),
) -> None:
    """Rule on the version that was seen. Without a `reason`, the one that the form suggested is given.

    Nobody overrules a colleague, or closes an appeal, without having seen it.
    """
    database, reviewer, uri, cid = request.database, request.reviewer, view.uri, seen.cid
    if not (case := view.case) or view.deleted or not (cid or case.is_account):
        raise Misconfigured(f"the {view.subject} is gone")
    expiries = review.expiring_after(request.number("days") if request["days"] else None, labels)
    reason = _words("reason", reason) or view.suggested_reason(labels)
    # Rulings from commands and from Ozone leave no mark, so the ledger's are checked as well.
    by_others = (each for each in view.rulings if each.cid == cid and each.reviewer != reviewer)
    if any(each.at > seen.ruled_at for each in by_others):
        raise review_marks.RulingConflict
    if any(appeal.id > seen.appeal for appeal in view.appeals):
        raise Misconfigured("the author has just appealed. Read the appeal, and send yours again")
    soonest = review.next_ruling_time(case, cid)
    with review_marks.ruling(database, uri, cid, reviewer, labels, seen=seen.ruled_at, at=soonest) as at:
        message = review.rule(
            database,
            request.registry,
            uri,
            labels,
            cid=cid,
            reason=reason,
            reviewer=reviewer,
            at=at,
            expiries=expiries,
        )
        if view.post:
            for index, caption in captions.items():
                store_correction(database, request.blobs, view.post, index, caption)
        request.submit(message)
    if case.decided_cid == cid:  # Otherwise the appeal may be about an edit that nobody has seen.
        close_appeals(database, [uri], up_to=seen.appeal)


def _seen(request: RequestContext) -> Seen:
    return Seen(request["cid"], request.number("seen_ruling") / 1000, request.number("seen_appeal"))


def _captions(request: RequestContext, view: ReviewView) -> dict[int, str]:
    """The captions that this reviewer changed. One that was only shown must not undo a colleague's."""
    captions = {}
    for media in view.media_views if view.seen.cid == request["cid"] else ():
        typed = request[f"caption{media.index}"]
        unchanged = request[f"shown{media.index}"], caption_digest(media.caption), caption_digest("")
        if caption_digest(typed) not in unchanged:
            if not media.kept:
                raise Misconfigured(
                    "that caption's frames are no longer kept, so send the decision without it"
                )
            captions[media.index] = _words("caption", typed)
    return captions


def _words(what: str, typed: str) -> str:
    if len(words := " ".join(typed.split())) > MAX_CHARACTERS:
        raise Misconfigured(f"a {what} has at most {MAX_CHARACTERS:,} characters")
    return words
