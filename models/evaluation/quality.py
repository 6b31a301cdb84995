"""How good the decisions are, overall and for each label. An unanswered post counts as wrong."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec
import numpy as np

from models.evaluation.outcomes import Prediction, is_flagged
from models.evaluation.statistics import Column, Estimate, Floats, Mask, curve, ranking, ratio, share
from models.policy import Policy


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
    # With only positives or only negatives, these would describe the data set and not the pipeline.
    precision: Estimate | None = None
    f1: Estimate | None = None
    auprc: Estimate | None = None
    auroc: Estimate | None = None
    leakage: Estimate | None = None
    over_removal: Estimate | None = None
    curve: list[tuple[float, float]] = []


@dataclass(frozen=True)
class Masks:
    """The truth and the prediction for each post, either for one label or for "any label"."""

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
    def overall(cls, predictions: Sequence[Prediction], labels: frozenset[str]) -> "Masks":
        truth = np.array([each.example.breaks(labels) for each in predictions], float)
        passed = np.array([each.passed for each in predictions], float)
        verdicts = np.array([each.decision and each.decision.verdict for each in predictions], object)
        return cls(
            positive=truth == 1,
            negative=truth == 0,
            flagged=np.array([is_flagged(each.decision) for each in predictions]),
            reviewed=verdicts == "review",
            scores=np.array([each.score for each in predictions], float),
            approved=verdicts == "approve",
            answered=np.array([each.decision and each.decision.judged for each in predictions], bool),
            filtered=~np.isnan(passed),
            passed=passed == 1,
        )

    def for_label(self, predictions: Sequence[Prediction], label: str) -> "Masks":
        """Posts whose decisions do not name the label tie for the last place."""
        truth = np.array([each.example.has(label) for each in predictions], float)
        scores = np.array([each.label_scores.get(label) for each in predictions], float)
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
    def true_positive(self) -> Mask:
        return self.positive & self.flagged

    @property
    def predicted_positive(self) -> Mask:
        """An unanswered negative counts as a false positive."""
        return (self.known & self.flagged) | (self.negative & ~self.answered)

    @property
    def f1_terms(self) -> tuple[Column, Column]:
        """Each post's part of F1's numerator and of its denominator."""
        return 2 * self.true_positive, self.predicted_positive.astype(int) + self.positive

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
            false_positive_rate=share(self.predicted_positive, self.negative),
        )
        if not (self.positive.any() and self.negative.any()):
            return quality
        truth = self.positive[self.known]
        scores = np.where(self.answered, self.scores, np.where(self.positive, -np.inf, np.inf))[self.known]
        auprc, auroc = ranking(truth, scores)
        return msgspec.structs.replace(
            quality,
            precision=share(self.positive, self.predicted_positive),
            f1=ratio(*self.f1_terms),
            auprc=auprc,
            auroc=auroc,
            leakage=share(self.positive, (self.known & self.approved) | (self.positive & ~self.answered)),
            over_removal=share(self.negative, self.predicted_positive),
            curve=curve(truth, scores),
        )


@dataclass(frozen=True)
class EvalRun:
    """One configuration's pass over the data set."""

    name: str
    policy: Policy
    predictions: Sequence[Prediction]
    seconds: float
    dollars_per_hour: float | None
    price_basis: str

    @cached_property
    def masks(self) -> Masks:
        return Masks.overall(self.predictions, frozenset(self.policy.labels))

    @cached_property
    def citations(self) -> Counter[str]:
        """How many decisions cite each rule of the policy."""
        counts = Counter(dict.fromkeys(self.policy.rules, 0))
        for each in self.predictions:
            if each.decision:
                counts.update(dict.fromkeys(each.decision.justification.rules, 1))
        return counts
