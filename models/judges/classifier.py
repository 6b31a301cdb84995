"""The cpu profile's actor: trained heads read every passage; what they never learned goes to a person."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace
from scipy.special import logit

from models.heads.adapter import Score
from models.heads.definitions import DefinitionMatcher
from models.heads.head import Head, load_heads, logsumexp, probability
from models.heads.scorer import Scorer, Scores
from models.judges.base import Item
from models.policy import Policy, load_policy
from models.text.language import post_languages
from streams.events import Evidence, Justification, Post, Ruling, ScoredLabel

# Set on real Bluesky posts: see docs/quality.md.
VIOLATION = 0.7
REVIEW = 0.35

_PLACES = {
    "text": "The text",
    "caption": "The description of the media",
    "ocr": "Text shown",
    "speech": "Speech",
    "frame": "A picture",
}


class _Finding(NamedTuple):
    certain: bool  # Calibrated, and high enough to label.
    score: float
    label: str
    evidence: Evidence


class ClassifierJudge:
    wants_context = False

    def __init__(self, policy: Policy, heads: Mapping[str, Head] | None = None) -> None:
        self._policy = policy
        self._scorer = Scorer(heads or load_heads())
        head = self._scorer.head
        built_in = load_policy().labels
        unread = {name: label for name, label in policy.labels.items() if name not in head.labels}
        self._added = DefinitionMatcher(
            {name: label for name, label in unread.items() if name not in built_in}
        )
        self.name = self._scorer.name
        self.blind_to = [name for name, label in unread.items() if name in built_in and not label.looks_like]

    def judge(self, items: Sequence[Item]) -> list[Ruling]:
        passages = [item.post.passages() for item in items]
        languages = [
            post_languages(item.post) for item, own in zip(items, passages, strict=True) for _ in own
        ]
        scores = iter(self._scorer.score([passage.text for own in passages for passage in own], languages))
        return [
            self._rule(item.post, own, list(islice(scores, len(own))))
            for item, own in zip(items, passages, strict=True)
        ]

    def _rule(self, post: Post, passages: list[Evidence], scores: list[Scores]) -> Ruling:
        read = [self._wanted(each.by_label) for each in scores]
        seen = [
            (Evidence(kind="frame", text="", media=index, at_s=frame.at_s), self._wanted(own))
            for index, media in enumerate(post.media)
            for frame, own in self._scorer.score_frames(media)
        ]
        score = max(map(_chance, [*read, *(own for _, own in seen)]), default=0.0)
        findings = [*self._read(passages, scores), *_seen(seen), *self._resembling(post, passages)]
        best: dict[str, _Finding] = {}
        for finding in sorted(findings, key=lambda finding: finding[:2], reverse=True):
            best.setdefault(finding.label, finding)
        certain = [finding for finding in best.values() if finding.certain]
        found = certain or list(best.values())
        errors = post.errors()
        summary = " ".join(map(self._explain, found)) or (
            "Part of the post could not be read."
            if errors
            else "Nothing in the post appears to break a rule."
        )
        return Ruling(
            verdict="violation" if certain else "review" if found or errors else "approve",
            cause=None if certain else "unsure" if found else "unreadable" if errors else None,
            stage="lite",
            score=round(score, 4),
            labels=tuple(ScoredLabel(val=each.label, score=round(each.score, 4)) for each in found),
            justification=Justification(
                summary=summary,
                rules=tuple(rule for finding in found for rule in self._cite(finding)),
                evidence=(*dict.fromkeys(finding.evidence for finding in found), *errors),
            ),
        )

    def _read(self, passages: list[Evidence], scores: list[Scores]) -> Iterator[_Finding]:
        # Each passage read from media is one more chance of a false alarm, so the odds that it needs
        # for a label grow with their number. What it needs for a review does not. One picture gives two
        # passages, its message and its trimmings, and must count as much as the same words typed.
        chances = len({passage.text for passage in passages if passage.kind in ("ocr", "speech")}) // 2
        for passage, scored in zip(passages, scores, strict=True):
            doubt = 0 if passage.kind == "text" else math.log(max(chances, 1))
            for label, score in _suspected(self._wanted(scored.by_label)):
                # A caption's words are a model's, not the author's.
                certain = passage.kind != "caption" and _certain(score, doubt)
                quoted = replace(passage, text=self._scorer.quote(passage.text, scored, label))
                yield _Finding(certain, probability(score.logit), label, quoted)

    def _wanted(self, scores: Mapping[str, Score]) -> dict[str, Score]:
        return {label: score for label, score in scores.items() if label in self._policy.labels}

    def _resembling(self, post: Post, passages: list[Evidence]) -> Iterator[_Finding]:
        for label, likeness, passage in self._added.search(passages):
            yield _Finding(False, likeness, label, passage)
        for index, media in enumerate(post.media):
            for frame in media.frames:
                for label in sorted(frame.resembles.keys() & self._policy.labels.keys()):
                    seen = Evidence(kind="frame", text=f"Resembles {label}.", media=index, at_s=frame.at_s)
                    yield _Finding(False, frame.resembles[label], label, seen)

    def _cite(self, finding: _Finding) -> list[str]:
        """The heads score labels, not rules: words cite the most general rule, a picture all of them."""
        rules = [rule.id for rule in self._policy.rules_of(finding.label)]
        return rules if finding.evidence.kind == "frame" else rules[:1]

    def _explain(self, finding: _Finding) -> str:
        evidence = finding.evidence
        place = (
            "The alt text"
            if evidence.kind == "text" and evidence.media is not None
            else _PLACES[evidence.kind]
        )
        if evidence.at_s is not None:
            place += " at {}:{:02}".format(*divmod(int(evidence.at_s), 60))
        verb = "falls" if finding.certain else "may fall"
        definition = self._policy.labels[finding.label].definition.strip().rstrip(".")
        return f"{place} {verb} under {finding.label} ({definition[0].lower()}{definition[1:]})."


def _seen(frames: list[tuple[Evidence, dict[str, Score]]]) -> Iterator[_Finding]:
    """As with passages, each further frame is one more chance of a false alarm."""
    for place, scores in frames:
        for label, score in _suspected(scores):
            shown = replace(place, text=f"Looks like the pictures labelled {label}.")
            yield _Finding(_certain(score, math.log(len(frames))), probability(score.logit), label, shown)


def _chance(scores: Mapping[str, Score]) -> float:
    return probability(logsumexp(score.logit for score in scores.values()))


def _suspected(scores: Mapping[str, Score]) -> list[tuple[str, Score]]:
    if _chance(scores) < REVIEW:
        return []
    least = min(logit(REVIEW), max(score.logit for score in scores.values()))
    return [(label, score) for label, score in scores.items() if score.logit >= least]


def _certain(score: Score, doubt: float) -> bool:
    return probability(score.logit - doubt) > (score.adapter.threshold if score.adapter else VIOLATION)
