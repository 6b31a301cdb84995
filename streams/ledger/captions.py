"""With the setting `captions=flagged`, a post gets its captions once it is reviewed or labelled."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from streams.events import Claim, Post
from streams.ledger.case import Case


def posts_to_caption(
    claims: Iterable[Claim], before: Mapping[str, Case], after: Mapping[str, Case]
) -> list[Post]:
    """Return the newly flagged posts that lack a caption, each as its next attempt, which is captioned."""
    posts = {}
    for claim in claims:
        post, case = claim.post, after[claim.post.uri]
        if claim.source == "failure" or not any(media.caption_skipped for media in post.media):
            continue
        changed = post.uri not in before or before[post.uri].revision != case.revision
        flagged = case.decision and case.decision.verdict != "approve"
        if changed and flagged and case.counts(post.rev, post.cid):
            posts[post.uri] = replace(post, attempt=case.next_attempt, retries=0, retry_at=0)
    return list(posts.values())
