"""What a stage makes of a post, and the evidence for it."""

from typing import Literal, NamedTuple

import msgspec

from streams.events.base import Part

Verdict = Literal["approve", "violation", "review"]
Cause = Literal["unsure", "unreadable", "unjudged", "policy", "reported"]
StageName = Literal["risk", "lite", "rag", "trend", "human", "rule", "account"]
GroupKind = Literal["repeats", "pile-on"]
EvidenceKind = Literal[
    "text",
    "caption",
    "ocr",
    "speech",
    "frame",
    "precedent",
    "trend",
    "error",
    "urgent",
    "strike",
    "link",
    "group",
]


class KindTraits(NamedTuple):
    """How judges treat one kind of evidence."""

    in_prompt: str  # Its name for a generative model,
    in_summary: str  # and in a decision's summary.
    by_author: bool = True  # If false, a model wrote it, so the classifier never labels a post for it.
    from_media: bool = False  # A post can have many such passages, each a chance of a false alarm.


# Every kind that is found in a post. The others only explain a decision.
EVIDENCE_KINDS: dict[EvidenceKind, KindTraits] = {
    "text": KindTraits("Text", "The text"),
    "caption": KindTraits("Description", "The description of the media", by_author=False),
    "ocr": KindTraits("Text shown", "Text shown", from_media=True),
    "speech": KindTraits("Speech", "Speech", from_media=True),
    "frame": KindTraits("Picture", "A picture", from_media=True),
    "link": KindTraits("Link", "A link"),
}


class Evidence(Part, frozen=True, kw_only=True):
    """A piece of text and where it came from. `media` counts the post's media from 0."""

    kind: EvidenceKind
    text: str
    media: int | None = None
    at_s: float | None = None


class ScoredLabel(Part, frozen=True, kw_only=True):
    val: str
    score: float
    exp: str | None = None  # When an account's label expires.


class Justification(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    summary: str
    rules: tuple[str, ...] = ()
    evidence: tuple[Evidence, ...] = ()


class Ruling(Part, frozen=True, kw_only=True):
    """What one stage makes of a post. `score` is its probability that any rule is broken."""

    verdict: Verdict
    cause: Cause | None = None
    stage: StageName
    score: float | None = None
    labels: tuple[ScoredLabel, ...] = ()
    justification: Justification


class ExactMatch(Part, frozen=True, kw_only=True):
    """What the exact rules of a policy make of a post. The ledger keeps it as a claim of its own."""

    ruling: Ruling
    policy: str
