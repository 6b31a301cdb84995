"""How good the decisions are, overall and for each label. An unanswered post is always answered wrongly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from models.evaluation.outcomes import Prediction
from models.evaluation.statistics import Estimate, Floats, Mask, curve, ranking, ratio, share


class Quality(msgspec.Struct, frozen=True, kw_only=True):
    """docs/evaluation.md defines each figure."""

    known: int
    positives: int
    flag_rate: Estimate | None
    review_rate: Estimate | None
    recall: Estimate | None
    recall_with_review: Estimate | None
    filter_recall: Estimate | None
    false_positive_rate: Estimate | None
    # With only positives or only negatives, these would tell of the data set and not of the pipeline.
    precision: Estimate | None = None
    f1: Estimate | None = None
    auprc: Estimate | None = None
    auroc: Estimate | None = None
    leakage: Estimate | None = None
    over_removal: Estimate | None = None
    curve: list[tuple[float, float]] = []


@dataclass(frozen=True)
class Answers:
    """One question (does this label apply, or does any) with its truth and its answer for each post."""

    positive: Mask
    negative: Mask
    flagged: Mask
    reviewed: Mask
    scores: Floats
    approved: Mask
    answered: Mask
    filtered: Mask
    passed: Mask

    @classmethod
    def overall(cls, outcomes: Sequence[Prediction], labels: frozenset[str]) -> "Answers":
        truth = np.array([outcome.example.breaks(labels) for outcome in outcomes], float)
        passed = np.array([outcome.passed for outcome in outcomes], float)
        verdicts = np.array([outcome.verdict for outcome in outcomes], object)
        return cls(
            positive=truth == 1,
            negative=truth == 0,
            flagged=verdicts == "violation",
            reviewed=verdicts == "review",
            scores=np.array([outcome.score for outcome in outcomes], float),
            approved=verdicts == "approve",
            answered=np.array([outcome.answered for outcome in outcomes], bool),
            filtered=~np.isnan(passed),
            passed=passed == 1,
        )

    def narrowed(self, outcomes: Sequence[Prediction], label: str) -> "Answers":
        """Posts whose decisions do not name the label tie for the last place."""
        truth = np.array([outcome.example.has(label) for outcome in outcomes], float)
        scores = np.array([outcome.label_scores.get(label) for outcome in outcomes], float)
        named = ~np.isnan(scores)
        return replace(
            self,
            positive=truth == 1,
            negative=truth == 0,
            flagged=self.flagged & named,
            reviewed=self.reviewed & named,
            scores=np.where(named, scores, -1),
        )

    @property
    def known(self) -> Mask:
        return self.positive | self.negative

    @property
    def found(self) -> Mask:
        return self.positive & self.flagged

    @property
    def accused(self) -> Mask:
        return (self.known & self.flagged) | (self.negative & ~self.answered)

    @property
    def f1_terms(self) -> tuple[Mask, Floats]:
        """F1 is twice the first's total over the second's."""
        return self.found, self.accused.astype(int) + self.positive

    def quality(self) -> Quality:
        everything = np.ones_like(self.flagged)
        quality = Quality(
            known=int(self.known.sum()),
            positives=int(self.positive.sum()),
            flag_rate=share(self.flagged, everything),
            review_rate=share(self.reviewed, everything),
            recall=share(self.flagged, self.positive),
            recall_with_review=share((self.flagged | self.reviewed) & self.answered, self.positive),
            filter_recall=share(self.passed, self.positive & self.filtered),
            false_positive_rate=share(self.accused, self.negative),
        )
        if not (self.positive.any() and self.negative.any()):
            return quality
        truth = self.positive[self.known]
        scores = np.where(self.answered, self.scores, np.where(self.positive, -np.inf, np.inf))[self.known]
        auprc, auroc = ranking(truth, scores)
        found, either = self.f1_terms
        return msgspec.structs.replace(
            quality,
            precision=share(self.positive, self.accused),
            f1=ratio(2 * found, either),
            auprc=auprc,
            auroc=auroc,
            leakage=share(self.positive, (self.known & self.approved) | (self.positive & ~self.answered)),
            over_removal=share(self.negative, self.accused),
            curve=curve(truth, scores),
        )
