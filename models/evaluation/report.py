"""Everything that an evaluation found. This is what `--json` prints."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import Literal

import msgspec
import numpy as np

from models.evaluation.captions import CaptionQuality, Entails, score_captions
from models.evaluation.comparison import Comparison, compare
from models.evaluation.outcomes import Prediction
from models.evaluation.quality import EvalRun, Masks, Quality
from models.evaluation.statistics import RESAMPLES, Estimate, Mask, share
from streams.events import Decision

MAX_MISTAKES = 20  # Of each kind.
MAX_TEXT = 2000

Kind = Literal["false alarm", "miss", "wrong label", "unanswered"]


class Speed(msgspec.Struct, frozen=True):
    seconds: float
    posts_per_min: float
    dollars_per_million: float | None
    dollars_per_hour: float | None
    price_basis: str


class Mistake(msgspec.Struct, frozen=True):
    kind: Kind
    uri: str
    text: str
    labels: list[str]
    decision: Decision | None


class EvalResult(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    policy: str
    models: dict[str, str]
    verdicts: dict[str, int]
    unanswered: int
    labels_not_in_policy: dict[str, int]
    overall: Quality
    labels: dict[str, Quality]
    filter_pass_rate: Estimate | None
    speed: Speed
    citations: dict[str, int]
    never_cited: list[str]
    captions: CaptionQuality | None
    mistakes: list[Mistake]


class EvalReport(msgspec.Struct, frozen=True, kw_only=True):
    dataset: str
    posts: int
    resamples: int = RESAMPLES
    notes: list[str]
    results: list[EvalResult]
    comparisons: list[Comparison]


def build_report(
    dataset: str, runs: Sequence[EvalRun], entails: Entails | None = None, notes: Sequence[str] = ()
) -> EvalReport:
    """The runs hold the same posts, in the same order."""
    return EvalReport(
        dataset=dataset,
        posts=len(runs[0].predictions),
        notes=list(notes),
        results=[_result(run, entails) for run in runs],
        comparisons=[compare(*pair) for pair in combinations(runs, 2)],
    )


def _result(run: EvalRun, entails: Entails | None) -> EvalResult:
    predictions, policy, masks = run.predictions, run.policy, run.masks
    decisions = [each.decision for each in predictions if each.decision]
    verdicts = Counter(decision.verdict for decision in decisions)
    labels = Counter(label for each in predictions for label in each.example.labels)
    return EvalResult(
        name=run.name,
        policy=policy.version,
        models={role: name for decision in decisions for role, name in decision.models.items()},
        verdicts={verdict: verdicts[verdict] for verdict in ("approve", "violation", "review")},
        unanswered=int((~masks.answered).sum()),
        labels_not_in_policy={label: labels[label] for label in sorted(labels.keys() - policy.labels.keys())},
        overall=masks.quality(),
        labels={label: masks.for_label(predictions, label).quality() for label in policy.labels},
        filter_pass_rate=share(masks.passed, masks.filtered),
        speed=_speed(run),
        citations={rule: count for rule, count in run.citations.most_common() if count},
        never_cited=[rule for rule, count in run.citations.items() if not count],
        captions=score_captions(predictions, entails) if entails else None,
        mistakes=_mistakes(predictions, masks),
    )


def _speed(run: EvalRun) -> Speed:
    """Only answered posts count, so that failing quickly does not look fast."""
    per_min, price = 60 * int(run.masks.answered.sum()) / run.seconds, run.dollars_per_hour
    per_million = price / 60 / per_min * 1e6 if per_min and price is not None else None
    return Speed(run.seconds, per_min, per_million, price, run.price_basis)


def _mistakes(predictions: Sequence[Prediction], masks: Masks) -> list[Mistake]:
    """The most confident mistakes of each kind."""
    mislabelled = np.array(
        [any(each.example.has(label) is False for label in each.label_scores) for each in predictions]
    )
    kinds: list[tuple[Kind, Mask, int]] = [
        ("false alarm", masks.negative & masks.flagged, -1),
        ("miss", masks.positive & masks.approved, 1),
        ("wrong label", masks.true_positive & mislabelled, -1),
        ("unanswered", ~masks.answered, 0),
    ]
    mistakes = []
    for kind, made, sign in kinds:
        for at in sorted(np.flatnonzero(made), key=lambda at: sign * masks.scores[at])[:MAX_MISTAKES]:
            post, decision, _ = predictions[int(at)]
            mistakes.append(Mistake(kind, post.uri, post.text[:MAX_TEXT], sorted(post.labels), decision))
    return mistakes
