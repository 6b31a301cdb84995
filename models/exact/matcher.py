"""Applies all of a policy's rules that need no judge, and makes one ruling of what they find."""

from collections import defaultdict
from threading import Lock

from cachetools import LRUCache, cached

from models.exact.classifiers import classifier_hits
from models.exact.hit import Hit
from models.exact.pictures import PictureRules
from models.exact.text import TextRules
from models.judges.ruling import Finding, build_ruling, leave_to_people, place_of
from models.policy import Policy
from streams.events import ExactMatch, Frame, Justification, Post

MAX_REASONS = 3  # For one label.


class ExactMatcher:
    """Safe to share between threads."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._text, self._pictures = policy, TextRules(policy), PictureRules(policy)

    def match(self, post: Post) -> ExactMatch | None:
        found = [*self._text.hits(post), *self._pictures.hits(post), *classifier_hits(self._policy, post)]
        hits: dict[str, dict[str, Hit]] = defaultdict(dict)
        for hit in sorted(found, key=lambda hit: (not hit.certain, -hit.score)):
            hits[hit.label].setdefault(hit.what, hit)
        if not hits:
            return None
        findings = [self._finding(list(own.values())[:MAX_REASONS]) for own in hits.values()]
        ruling = build_ruling(self._policy, findings, stage="rule", score=max(f.score for f in findings))
        return ExactMatch(ruling=leave_to_people(self._policy, ruling, post), policy=self._policy.version)

    def is_listed(self, frame: Frame) -> bool:
        """Whether the frame is like one of the policy's pictures."""
        return self._pictures.is_listed(frame)

    def _finding(self, hits: list[Hit]) -> Finding:
        label, _, _, certain, score = hits[0]
        why = Justification(
            summary=" ".join(f"{place_of(hit.evidence)} {hit.what} ({label})." for hit in hits),
            rules=(self._policy.rules_of(label)[0].id,),
            evidence=tuple(map(self._text.quote, hits)),
        )
        return Finding(label, score, certain, why)


@cached(LRUCache(2), key=lambda policy: policy.version, lock=Lock())
def matcher_for(policy: Policy) -> ExactMatcher:
    """Indexing long lists takes seconds, so the stages of one process share the result."""
    return ExactMatcher(policy)
