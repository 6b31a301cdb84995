"""The cpu profile's judge. Trained heads score every passage, and what they never learned goes to review."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from msgspec.structs import replace

from models.heads.adapter import Score
from models.heads.definitions import DefinitionMatcher
from models.heads.examples import ExampleMatcher, are_enough
from models.heads.for_policy import head_for_policy
from models.heads.head import Head, load_heads, logsumexp, probability
from models.heads.rule_choice import fitting_rule
from models.heads.scorer import Scorer, Scores
from models.heads.signals import Signal, find_signals
from models.judges.base import Item
from models.judges.ruling import Finding, build_ruling, place_of
from models.policy import Policy, added_labels
from models.text.encoder import Floats
from models.text.language import post_languages
from streams.events import EVIDENCE_KINDS, Evidence, Justification, Post, Ruling

# Set on real Bluesky posts: see docs/quality.md.
VIOLATION = 0.75
REVIEW = 0.35


class ClassifierJudge:
    wants_context = False

    def __init__(self, policy: Policy, heads: Mapping[str, Head] | None = None) -> None:
        self._policy = policy
        own = added_labels(policy)
        self._scorer = Scorer(
            {role: head_for_policy(role, head, policy) for role, head in (heads or load_heads()).items()}
        )
        self._built_in = policy.labels.keys() - own
        head = self._scorer.head
        unlearned = {name: label for name, label in policy.labels.items() if name not in head.labels}
        added = {name: label for name, label in unlearned.items() if name in own}
        taught = {
            name: given for name, given in policy.examples.items() if name in added and are_enough(given)
        }
        untaught = {name: label for name, label in added.items() if name not in taught}
        self._matchers = ExampleMatcher(taught), DefinitionMatcher(untaught)
        # A label that only describes pictures needs no examples.
        self.short_of_examples = [
            name for name, label in untaught.items() if name in policy.examples or not label.looks_like
        ]
        self.name = self._scorer.name
        self.blind_to = [
            name for name, label in unlearned.items() if name not in own and not label.looks_like
        ]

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
        frames = [
            (Evidence(kind="frame", text="", media=index, at_s=frame.at_s), own)
            for index, media in enumerate(post.media)
            for frame, own in self._scorer.score_frames(media)
        ]
        parts = [*(each.by_label for each in scores), *(own for _, own in frames)]
        signalled = list(self._in_signals(post, passages, scores))
        findings = [
            *self._in_text(passages, scores),
            *self._in_frames(frames),
            *signalled,
            *self._lookalikes(post, passages),
        ]
        best: dict[str, Finding] = {}
        for finding in sorted(findings, key=lambda finding: (finding.certain, finding.score), reverse=True):
            best.setdefault(finding.label, finding._replace(score=round(finding.score, 4)))
        errors = post.errors()
        return build_ruling(
            self._policy,
            list(best.values()),
            stage="lite",
            score=round(max([0.0, *map(self._any_label, parts), *(each.score for each in signalled)]), 4),
            summary="Part of the post could not be read."
            if errors
            else "Nothing in the post appears to break a rule.",
            evidence=errors,
            cause="unreadable" if errors else None,
        )

    def _in_text(self, passages: list[Evidence], scores: list[Scores]) -> Iterator[Finding]:
        # Each passage read from media is one more chance of a false alarm, so the odds that a label needs
        # grow with their number. OCR yields main and peripheral text for each picture, so halve the count.
        chances = len({passage.text for passage in passages if EVIDENCE_KINDS[passage.kind].from_media}) // 2
        for passage, scored in zip(passages, scores, strict=True):
            kind = EVIDENCE_KINDS[passage.kind]
            findings = {}
            for label, score in self._suspected(scored.by_label):
                # Other sentences may excuse an excerpt, so a label needs it to score high among them too.
                certain = kind.by_author and all(
                    self._is_certain(label, each, chances if kind.from_media else 1)
                    for each in (score, scored.in_context(label))
                )
                findings[label] = self._quoting(label, probability(score.logit), certain, passage, scored)
            # The heads can take a writer's intent to hurt themselves for a threat, so a person decides.
            if {"threat", "self-harm"} <= findings.keys() and not _threatens_others(scored):
                findings["threat"] = findings["threat"]._replace(certain=False)
            yield from findings.values()

    def _in_frames(self, frames: list[tuple[Evidence, dict[str, Score]]]) -> Iterator[Finding]:
        for place, scores in frames:
            for label, score in self._suspected(scores):
                shown = replace(place, text=f"Looks like the pictures labelled {label}.")
                certain = self._is_certain(label, score, len(frames))
                yield self._finding(label, probability(score.logit), certain, shown)

    def _in_signals(self, post: Post, passages: list[Evidence], scores: list[Scores]) -> Iterator[Finding]:
        """Links and hashtags add to the text's odds. They give a label only if the text is suspect too."""
        found = [signal for signal in find_signals(post) if signal.label in self._built_in]
        for label in dict.fromkeys(signal.label for signal in found):
            signals, least = [each for each in found if each.label == label], self._review_from(label)
            typed = [each for each in zip(passages, scores, strict=True) if each[0].kind == "text"]
            scored = (each for each in typed if label in each[1].by_label)
            best = max(scored, key=lambda each: each[1].in_context(label).logit, default=None)
            of_text = best[1].in_context(label) if best else Score(-math.inf)
            score = of_text._replace(logit=of_text.logit + sum(signal.log_odds for signal in signals))
            chance = max(probability(score.logit), least * any(signal.suffices for signal in signals))
            if best and probability(of_text.logit) >= least:
                finding = self._quoting(label, chance, self._is_certain(label, score, 1), *best)
                yield self._with_signals(finding, signals)
            elif chance >= least:
                why = Justification(summary=f"The post may fall under {label}.")
                yield self._with_signals(Finding(label, chance, False, why), signals)

    def _with_signals(self, finding: Finding, signals: Sequence[Signal]) -> Finding:
        why = finding.reason
        rules = [*why.rules, *(signal.rule for signal in signals if signal.rule in self._policy.rules)]
        return finding._replace(
            reason=Justification(
                summary=" ".join([why.summary, *(signal.description for signal in signals)]),
                rules=tuple(dict.fromkeys(rules)) or (self._policy.rules_of(finding.label)[0].id,),
                evidence=(*why.evidence, *(signal.evidence for signal in signals)),
            )
        )

    def _lookalikes(self, post: Post, passages: list[Evidence]) -> Iterator[Finding]:
        """Text and frames that are like a label's examples or description. Likeness is never certain."""
        for matcher in self._matchers:
            for label, similarity, passage in matcher.search(passages):
                yield self._finding(label, similarity, False, passage)
        for index, media in enumerate(post.media):
            for frame in media.frames:
                for label in sorted(frame.resembles.keys() & self._policy.labels.keys()):
                    seen = Evidence(kind="frame", text=f"Resembles {label}.", media=index, at_s=frame.at_s)
                    yield self._finding(label, frame.resembles[label], False, seen)

    def _quoting(self, label: str, score: float, certain: bool, passage: Evidence, scored: Scores) -> Finding:
        words, states = self._scorer.quote(passage.text, scored, label)
        return self._finding(label, score, certain, replace(passage, text=words), states)

    def _finding(
        self, label: str, score: float, certain: bool, evidence: Evidence, states: Floats | None = None
    ) -> Finding:
        place, verb = place_of(evidence), "falls" if certain else "may fall"
        if evidence.kind == "frame":  # Nothing tells a picture's rules apart, so all are cited.
            rules, meaning = self._policy.rules_of(label), self._policy.labels[label].definition
        else:
            rules = [fitting_rule(self._policy, label, evidence.text, states)]
            place, meaning = f"{place} “{' '.join(evidence.text.split())}”", rules[0].text
        meaning = meaning.strip().rstrip(".")
        summary = f"{place} {verb} under {label} ({meaning[:1].lower()}{meaning[1:]})."
        cited = tuple(rule.id for rule in rules)
        return Finding(
            label, score, certain, Justification(summary=summary, rules=cited, evidence=(evidence,))
        )

    def _any_label(self, scores: Mapping[str, Score]) -> float:
        """The probability that at least one of the policy's labels applies."""
        return probability(
            logsumexp(each.logit for label, each in scores.items() if label in self._policy.labels)
        )

    def _suspected(self, scores: Mapping[str, Score]) -> list[tuple[str, Score]]:
        """The labels that reach `REVIEW`, or the likeliest one if they reach it only together."""
        wanted = [(label, score) for label, score in scores.items() if label in self._policy.labels]
        reached = [each for each in wanted if probability(each[1].logit) >= self._review_from(each[0])]
        if reached or self._any_label(scores) < REVIEW:
            return reached
        return [max(wanted, key=lambda each: each[1].logit)]

    def _review_from(self, label: str) -> float:
        return min(REVIEW, self._policy.thresholds.get(label, REVIEW))

    def _is_certain(self, label: str, score: Score, chances: int) -> bool:
        """Whether the score is enough for a label once its odds are divided among the chances to err."""
        threshold = self._policy.thresholds.get(
            label, score.adapter.threshold if score.adapter else VIOLATION
        )
        return probability(score.logit - math.log(max(chances, 1))) > threshold


def _threatens_others(scored: Scores) -> bool:
    """Whether one of several sentences reads as a threat and not as self-harm."""
    sentences = (each.scores for each in scored.excerpts if each.is_sentence)
    return any(own["threat"].logit > max(0, own["self-harm"].logit) for own in sentences)
