"""All that a reviewer is shown of one post, profile or account."""

from bisect import bisect_right
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from models.policy import Policy, Rule
from streams.atproto.record_types import RecordUri, parse_uri, subject_name
from streams.atproto.syntax import is_account
from streams.errors import Unavailable
from streams.events import PROFILES, Decision, Evidence, Media, Post
from streams.labeler.reports import reports_on
from streams.ledger.case import Case, Step, standing
from streams.ledger.deciding import decide
from streams.ledger.review_marks import Mark, marks_on
from streams.ledger.review_queue import ReviewQueue
from workers.admin.account import AccountSummary, summarise_account
from workers.admin.corrections import corrected_caption
from workers.services.console.history import PastRuling, history_of, rulings_on
from workers.services.console.rendering import NO_RULE
from workers.services.console.request import RequestContext

SLACK_S = 0.01  # Times are rounded on their way into evidence.


class TimedWords(NamedTuple):
    words: Evidence
    frame: int  # The one that is on screen then.
    cited: bool


@dataclass(frozen=True)
class MediaView:
    """An image or video, with its words and evidence placed on its timeline."""

    index: int
    media: Media
    evidence: list[Evidence]
    caption: str
    kept: bool

    @cached_property
    def times(self) -> list[float]:
        return [frame.at_s or 0 for frame in self.media.frames]

    @cached_property
    def moments(self) -> list[TimedWords]:
        return [
            TimedWords(words, self._frame_at(words.at_s), any(_cites(each, words) for each in self.evidence))
            for words in sorted(self.media.words, key=lambda words: words.at_s or 0)
        ]

    @cached_property
    def cited_frames(self) -> set[int]:
        return {self._frame_at(each.at_s) for each in self.evidence if each.at_s is not None}

    @cached_property
    def length_s(self) -> float:
        return max(self.media.duration_s or 0, *self.times, *(w.at_s or 0 for w in self.media.words), SLACK_S)

    def place(self, at_s: float | None) -> str:
        return f"{(at_s or 0) / self.length_s:.2%}"

    def _frame_at(self, at_s: float | None) -> int:
        return max(bisect_right(self.times, (at_s or 0) + SLACK_S) - 1, 0)


class CitedRule(NamedTuple):
    rule: Rule
    now: Rule | None  # As the policy in force has it.


class Reasons(NamedTuple):
    decision: Decision
    rules: list[CitedRule]
    as_then: bool  # Whether the rules are from the policy that it was made under.


class LabelChoice(NamedTuple):
    val: str
    definition: str
    suspected: bool
    reason: str  # The text that the form suggests.
    key: str


class Seen(NamedTuple):
    """What a page showed. Its form sends this back, so that anything newer is found to be a conflict."""

    cid: str
    ruled_at: float  # The time of the last ruling on that version.
    appeal: int  # The id of the last appeal.


class ReviewView:
    def __init__(self, request: RequestContext, uri: str | None = None) -> None:
        self._request, self._now = request, request.registry.snapshot()
        self.uri = uri = uri or request["uri"]
        self.policy = self._now.policy
        # A person can rule on any account, also one that has no case yet.
        self.case = case = request.archive.case(uri) or (Case(uri, uri) if is_account(uri) else None)
        self.subject = subject_name(uri, case.cid if case else None)
        self.deleted = bool(case and case.deleted)
        self.decision = case.decision if case else None
        post = request.archive.post(uri)
        # After an edit the archive holds the old words, until the new ones are judged.
        self.post = post if post and self.decision and post.cid == self.decision.cid else None
        self.standing = standing(self.decision)
        self.appeals = ReviewQueue(request.database).appeals(uri)
        self.reports = reports_on(request.database, uri)
        self._marks = marks_on(request.database, uri)
        self.rulings = rulings_on(case, self._marks)
        cid = case.decided_cid if case and case.decision else ""
        self.last_ruling = last = next((each for each in self.rulings if each.cid == cid), None)
        self.seen = Seen(cid, last.at if last else 0, max((each.id for each in self.appeals), default=0))

    @property
    def colleagues_hold(self) -> Mark | None:
        """The mark of a colleague who has the post open."""
        others = (mark for mark in self._marks if mark.reviewer != self._request.reviewer)
        return next((mark for mark in others if mark.state == "open"), None)

    @property
    def history(self) -> list[PastRuling | Step]:
        return history_of(self.case, self.rulings)

    @cached_property
    def reasons(self) -> list[Reasons]:
        """The decision and, if it is a person's, what the machines had made of the post."""
        if not (self.case and self.decision):
            return []
        overruled = decide(self.case.without("human")) if self.decision.stage == "human" else None
        return [self._reasons(decision) for decision in (self.decision, overruled) if decision]

    @cached_property
    def evidence(self) -> list[Evidence]:
        return [each for reasons in self.reasons for each in reasons.decision.justification.evidence]

    @property
    def exceptions(self) -> list[Rule]:
        """The exceptions to the suspected labels, in the policy that is in force."""
        labels = {label.val for reasons in self.reasons for label in reasons.decision.labels}
        return [r for r in self.policy.rules.values() if r.kind == "exception" and r.label in labels]

    @cached_property
    def media_views(self) -> list[MediaView]:
        return (
            [self._media_view(self.post, index) for index in range(len(self.post.media))] if self.post else []
        )

    @property
    def context(self) -> list[tuple[str, str, Post | None]]:
        named = {"In reply to": self.post.parent, "Quoting": self.post.quote} if self.post else {}
        kept = self._request.archive.posts(filter(None, named.values()))
        return [(relation, uri, kept.get(uri)) for relation, uri in named.items() if uri]

    @property
    def on_bluesky(self) -> str | None:
        name = self._profile_name if self.subject == "account" else parse_uri(self.uri)
        return name.web_url if name else None

    @property
    def author(self) -> str | None:
        return self.case.did if self.case and parse_uri(self.uri) and is_account(self.case.did) else None

    @cached_property
    def profile(self) -> Post | None:
        return self._request.archive.post(f"at://{'/'.join(self._profile_name)}")

    @property
    def account(self) -> tuple[AccountSummary, dict[str, Post]]:
        """An account's summary, and those of its flagged posts that are still archived."""
        summary = summarise_account(self._request.database, self.policy, self.uri)
        return summary, self._request.archive.posts(each.decision.uri for each in summary.newest_flagged)

    @property
    def _profile_name(self) -> RecordUri:
        return RecordUri(self.uri, PROFILES, "self")

    @cached_property
    def choices(self) -> list[LabelChoice]:
        """In the policy's order, so that a label keeps its key from post to post."""
        # After a person's approval, the suspected labels are those that the machines had found.
        found = next((each.decision.labels for each in self.reasons if each.decision.labels), ())
        suspected = {label.val for label in found}
        cited = {c.now.label: c.now.text for reasons in self.reasons for c in reasons.rules if c.now}
        definitions = {val: label.definition for val, label in self._now.labels.items()}
        definitions |= {val: "No longer in the policy." for val in self.standing if val not in definitions}
        return [
            LabelChoice(val, text, val in suspected, cited.get(val, text), _key(index))
            for index, (val, text) in enumerate(definitions.items())
        ]

    def suggested_reason(self, labels: Collection[str]) -> str:
        return " ".join(choice.reason for choice in self.choices if choice.val in labels) or NO_RULE

    def _reasons(self, decision: Decision) -> Reasons:
        then = self._policy_of(decision)
        rules = (then or self.policy).rules
        cited = [
            CitedRule(
                rules.get(id) or Rule(id, "Its text is not kept.", "rule", None), self.policy.rules.get(id)
            )
            for id in decision.justification.rules
        ]
        return Reasons(decision, cited, bool(then))

    def _policy_of(self, decision: Decision) -> Policy | None:
        if decision.policy == self.policy.version:
            return self.policy
        return self._request.registry.policies.get(decision.policy)

    def _media_view(self, post: Post, index: int) -> MediaView:
        media, kept = post.media[index], False
        with suppress(Unavailable):  # The words can still be read.
            kept = bool(media.frames and self._request.blobs.get(media.frames[0].key))
        caption = corrected_caption(self._request.database, post, index) or media.caption or ""
        return MediaView(index, media, [each for each in self.evidence if each.media == index], caption, kept)


def _key(index: int) -> str:
    """1 to 9 and 0 for the first ten labels, and one + before the digit for each ten after those."""
    return "+" * (index // 10) + str((index + 1) % 10)


def _cites(evidence: Evidence, words: Evidence) -> bool:
    return (evidence.kind, evidence.at_s) == (words.kind, words.at_s) and (
        evidence.text in words.text or words.text in evidence.text
    )
