"""The page on which a group of posts is reviewed, and the ruling on all that are ticked."""

from aiohttp import web

from streams.errors import Misconfigured, Unavailable
from streams.events import digest
from streams.ledger.groups import group_kind
from streams.ledger.review_marks import RulingConflict, open_post
from workers.admin.groups import GroupMember, may_cover, members_of
from workers.services.console.deciding import chosen_labels, save_ruling
from workers.services.console.history import progress_of
from workers.services.console.request import RequestContext
from workers.services.console.review_view import ReviewView, Seen
from workers.services.console.reviewing import show_next

AT_ONCE = 200  # The rest of a larger group is the next item.


def show_group(request: RequestContext, code: int = 200, problem: str = "") -> web.Response:
    group = request["uri"]
    try:
        members = members_of(request.database, group, AT_ONCE)
    except Misconfigured as error:
        return request.refusal(404 if code == 200 else code, problem or f"Not found: {error}.")
    open_post(request.database, group, request.reviewer)
    posts = [member.post for member in members if member.post]
    answered = next((uri for post in posts if (uri := post.parent or post.quote)), None)
    target = answered if group_kind(group) == "pile-on" else None
    first = ReviewView(request, members[0].decision.uri)
    # One key press must not give the whole group a label that only some of its posts are suspected of.
    suspected = set.intersection(*({label.val for label in each.decision.labels} for each in members))
    return request.page(
        "group",
        code,
        problem=problem,
        members={_token(member): member for member in members},
        authors=sorted({post.did for post in posts}),
        target=target,
        target_post=request.archive.post(target) if target else None,
        target_text=next((post.parent_text for post in posts if post.parent_text), None),
        progress=progress_of(request),
        policy=first.policy,
        choices=[choice._replace(suspected=choice.val in suspected) for choice in first.choices],
    )


def decide_group(request: RequestContext) -> web.Response:
    """Each post gets a ruling of its own. One that cannot take it is left, and holds up no other."""
    ticked = set(request.fields.getall("post", []))
    try:
        labels = chosen_labels(request)
        if not ticked:
            raise Misconfigured("tick at least one post")
        for member in members_of(request.database, request["uri"]):
            if _token(member) in ticked and _rule_on(request, member, labels):
                ticked.remove(_token(member))
        if ticked:
            why = "had changed, been appealed, or been ruled on by a colleague"
            raise Misconfigured(f"{len(ticked)} of the posts {why}")
    except Misconfigured as error:
        return show_group(request, 409, f"Not all saved: {error}.")
    except Unavailable as error:
        return show_group(request, 503, f"Perhaps not all saved ({error}). Send it again.")
    return show_next(request)


def _rule_on(request: RequestContext, member: GroupMember, labels: list[str]) -> bool:
    view = ReviewView(request, member.decision.uri)
    if view.deleted or not may_cover(request.database, view.uri, labels):
        return False
    seen = Seen(member.decision.cid or "", member.ruled_at, view.seen.appeal)
    try:
        save_ruling(request, view, seen, labels, request["reason"])
    except RulingConflict:
        return False
    return True


def _token(member: GroupMember) -> str:
    """Names a post, with the version and the ruling that the reviewer is shown."""
    return digest(member.decision.uri, member.decision.cid, member.ruled_at)
