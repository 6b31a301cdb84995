"""Which value a label is published under.

Bluesky's values for adult and graphic content blur only a post's media, and they hide the whole post from
readers who have adult content turned off. For a label that words earned, we publish a value of our own,
which is declared to warn on the content.
"""

from streams.events import Post
from streams.ledger.case import Case
from streams.ledger.text_values import TEXT_VALUES

GLOBAL = ("porn", "sexual", "nudity", "graphic-media", "gore")  # The apps define these themselves.
_POLICY_VALUES = {text: val for val, text in TEXT_VALUES.items()}


def policy_value(published: str) -> str:
    return _POLICY_VALUES.get(published, published)


def published_values(val: str) -> tuple[str, ...]:
    """Every value that this label of the policy may be published under."""
    return (val, TEXT_VALUES[val]) if val in TEXT_VALUES else (val,)


def choose_value(val: str, case: Case | None) -> str:
    """The text value if the post has no media, or if the claims that name the label cite only its text."""
    claims = case.claims if case and val in TEXT_VALUES and not case.is_account else ()
    drafts = [each.draft for each in claims if val in {label.val for label in each.draft.labels}]
    evidence = [each for draft in drafts for each in draft.justification.evidence if each.kind != "error"]
    cites_text = any(each.kind in ("text", "link") for each in evidence)
    cites_only_text = cites_text and all(each.media is None for each in evidence)
    if drafts and (cites_only_text or not any(draft.media for draft in drafts)):
        return TEXT_VALUES[val]
    return val


def is_self_labelled(published: str, cid: str, post: Post | None) -> bool:
    """Whether the author's own label already has the effect of ours.

    The apps obey a self-label only if its value is global. After an edit they may show either version.
    """
    return bool(post and post.cid == cid and not post.edited and published in {*post.self_labels} & {*GLOBAL})
