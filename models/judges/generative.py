"""The judge for generative models: score each chunk, then label and explain the posts that score high."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from models.judges.base import Item, Ruled
from models.judges.chunks import MAX_CHUNKS, VIDEO_FRAMES, Chunk, Reader, chunk_item
from models.judges.justify import Flag, justify
from models.judges.lite import Lite
from models.judges.precedents import HARMLESS, NEAREST, SIMILAR, Neighbour, Precedents, evidence_of
from models.judges.rag import augment
from models.judges.ruling import Finding, build_ruling
from models.judges.startup_check import CheckResult
from models.policy import Policy
from streams.events import Evidence, Justification, Ruling

# Scores are calibrated on posts of which half break a rule. Far fewer real ones do, so a label needs more.
VIOLATION = 0.7
REVIEW = 0.5
FURTHER_LABEL = 0.6
DOUBTFUL = (0.25, 0.8)
NO_ANSWER = "The model refused, or gave no usable answer."
PICTURE_LABELS = ("porn", "sexual-figurative", "nudity")


@dataclass
class ScoredItem:
    """A post on its way through the judge."""

    item: Item
    scores: list[tuple[float, Chunk]]  # The probability that each chunk breaks a rule.
    unjudged: str | None = None  # Why some or all of the post was not judged.
    precedents: Sequence[Neighbour] = ()  # Only for a post that gets a second look.
    labels: dict[str, float] = field(default_factory=dict)
    reasons: dict[str, Justification] = field(default_factory=dict)  # By label.

    def worst_first(self) -> list[tuple[float, Chunk]]:
        return sorted(self.scores, key=lambda entry: -entry[0])

    @property
    def score(self) -> float:
        return max((score for score, _ in self.scores), default=0)


@dataclass
class GenerativeJudge:
    name: str
    policy: Policy
    reader: Reader
    check: CheckResult
    writer: Lite | None = None  # It writes reasons, and takes the second look.
    precedents: Precedents | None = None  # With these, a doubtful post gets a second look.
    wants_context = True

    @property
    def blind_to(self) -> list[str]:
        unseen = () if self.check.max_pictures else PICTURE_LABELS
        return [label for label in self.policy.labels if label not in self.reader.labels or label in unseen]

    def judge(self, items: Sequence[Item]) -> list[Ruling]:
        return self.rule(self.score(items))

    def judge_in_steps(self, items: Sequence[Item]) -> tuple[Ruled, Callable[[], Ruled]]:
        def ruled(posts: Sequence[ScoredItem]) -> Ruled:
            return list(zip((post.item for post in posts), self.rule(posts), strict=True))

        quick, slow = list[ScoredItem](), list[ScoredItem]()
        for post in self.score(items):
            (slow if post.score >= self._lowest(REVIEW) or post.precedents else quick).append(post)
        return ruled(quick), lambda: ruled(slow)

    def score(self, items: Sequence[Item]) -> list[ScoredItem]:
        """The first step, which costs one forward pass for each chunk."""
        chunked = [chunk_item(item, self.check.max_pictures, self.check.max_bytes) for item in items]
        logits = iter(self.reader.score([chunk for chunks in chunked for chunk in chunks]))
        posts = []
        for item, chunks in zip(items, chunked, strict=True):
            answered = [(logit, chunk) for chunk in chunks if (logit := next(logits)) is not None]
            post = ScoredItem(item, [(self.check.scaler.probability(x), chunk) for x, chunk in answered])
            if not chunks:
                post.unjudged = f"The post is longer than the {MAX_CHUNKS} chunks that a judge reads."
            elif len(answered) < len(chunks):
                post.unjudged = NO_ANSWER
            elif item.pictures and not self.check.max_pictures:
                post.unjudged = "The model cannot see pictures."
            elif any(sum(bool(f.resembles) for f in each.frames) > VIDEO_FRAMES for each in item.post.media):
                post.unjudged = f"Screening suspects more frames than the {VIDEO_FRAMES} that a judge sees."
            posts.append(post)
        if self.precedents is not None:
            self._retrieve(self.precedents, [post for post in posts if post.scores])
        return posts

    def rule(self, posts: Sequence[ScoredItem]) -> list[Ruling]:
        """The second step: second looks, labels and written reasons, for the posts that need them."""
        if self.writer and (doubtful := [post for post in posts if post.precedents]):
            self._look_again(self.writer, doubtful)
        if flags := self._classify(posts):
            midpoint = self.check.scaler.midpoint
            reasons = justify([flag for _, flag in flags], self.policy, self.reader, self.writer, midpoint)
            for (post, flag), reason in zip(flags, reasons, strict=True):
                post.reasons |= dict.fromkeys(flag.labels, reason)
        return list(map(self._ruling, posts))

    def _retrieve(self, precedents: Precedents, posts: Sequence[ScoredItem]) -> None:
        """Give precedents to each post with a middling score, or whose closest precedent disagrees."""
        nearest = precedents.nearest(
            [post.item.post for post in posts], NEAREST, [*self.reader.labels, HARMLESS]
        )
        for post, neighbours in zip(posts, nearest, strict=True):
            if not neighbours:
                continue
            similarity, closest = neighbours[0]
            contradicted = similarity >= SIMILAR and bool(closest.labels) != (post.score >= REVIEW)
            if not (contradicted or DOUBTFUL[0] <= post.score <= DOUBTFUL[1]):
                continue
            if post.item.hurried:
                post.unjudged = post.unjudged or "It is a doubtful case, and second looks were paused."
            else:
                post.precedents = neighbours

    def _look_again(self, lite: Lite, posts: Sequence[ScoredItem]) -> None:
        """Score each post's worst chunk again beside its precedents. With no answer, it keeps its score."""
        chunks = augment(lite, [(post.worst_first()[0][1], post.precedents) for post in posts])
        for post, chunk, logit in zip(posts, chunks, self.reader.score(chunks), strict=True):
            if logit is None:
                post.precedents = ()
            else:
                post.scores = [(self.check.scaler.probability(logit), chunk), *post.worst_first()[1:]]

    def _classify(self, posts: Sequence[ScoredItem]) -> list[tuple[ScoredItem, Flag]]:
        """A post has the labels of its worst chunk, and of any other that breaks a rule by itself."""
        asked = [
            (post, score, chunk)
            for post in posts
            for rank, (score, chunk) in enumerate(post.worst_first())
            if score >= self._lowest(VIOLATION if rank else REVIEW)
        ]
        answers = self.reader.classify([chunk for _, _, chunk in asked]) if asked else []
        flags = []
        for (post, score, chunk), answer in zip(asked, answers, strict=True):
            if answer is None:
                post.unjudged = NO_ANSWER
            # The likeliest label has the chunk's score, and each other a part of it in proportion.
            ranked = sorted((answer or {}).items(), key=lambda entry: -entry[1])
            new = {}
            for rank, (label, logprob) in enumerate(ranked):
                share = score * math.exp(self.check.scaler.slope * (logprob - ranked[0][1]))
                needed = min(FURTHER_LABEL, self.policy.thresholds.get(label, 1))
                if label not in post.labels and (rank == 0 or share >= needed):
                    new[label] = share
            if new:
                post.labels |= new
                flags.append((post, Flag(chunk, list(new))))
        return flags

    def _lowest(self, usual: float) -> float:
        """The usual score, unless the policy gives some label a lower threshold."""
        return min([usual, *self.policy.thresholds.values()])

    def _ruling(self, post: ScoredItem) -> Ruling:
        thresholds = self.policy.thresholds
        reached = {label for label, score in post.labels.items() if score >= thresholds.get(label, VIOLATION)}
        # A further label needs a lower score only beside one that is itself published.
        published = any(self.policy.action(label) == "label" for label in reached)
        findings, suspect = [], post.score >= REVIEW
        for label, reason in post.reasons.items():
            certain = label in reached or (published and label not in thresholds)
            if not reached:
                reason = replace(reason, summary=f"Suspected: {reason.summary}")
            if certain or suspect:
                findings.append(Finding(label, post.labels[label], certain, reason))
        errors = [Evidence(kind="error", text=post.unjudged)] if post.unjudged else []
        summary = "The model objects, but names no label." if suspect else "No rule is broken."
        return build_ruling(
            self.policy,
            findings,
            stage="rag" if post.precedents else "lite",
            score=post.score if post.scores else None,
            summary=post.unjudged or summary,
            evidence=[*evidence_of(post.precedents), *errors],
            cause="unjudged" if post.unjudged else "unsure" if suspect else None,
        )
