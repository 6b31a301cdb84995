"""Everything that an evaluation found. This is what `--json` prints."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import msgspec
import numpy as np

from models.evaluation.captions import CaptionQuality, Entails, score_captions
from models.evaluation.comparison import Comparison, compare, count_citations
from models.evaluation.outcomes import Prediction
from models.evaluation.quality import Answers, Quality
from models.evaluation.statistics import RESAMPLES, Estimate, Mask, share
from models.policy import Policy
from streams.events import Decision

MISTAKES_OF_A_KIND = 20
MAX_TEXT = 2000

Kind = Literal["false alarm", "miss", "wrong label", "unanswered"]


@dataclass(frozen=True, kw_only=True)
class EvalRun:
    """One configuration's pass over the data set."""

    name: str
    policy: Policy
    outcomes: Sequence[Prediction]
    seconds: float
    dollars_per_hour: float | None
    price_basis: str


class Speed(msgspec.Struct, frozen=True, kw_only=True):
    seconds: float
    posts_per_min: float
    dollars_per_million: float | None
    dollars_per_hour: float | None
    price_basis: str


class Mistake(msgspec.Struct, frozen=True, kw_only=True):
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
    dataset: str, trials: Sequence[EvalRun], entails: Entails | None = None, notes: Sequence[str] = ()
) -> EvalReport:
    """The trials hold the same posts, in the same order."""
    answers = [Answers.overall(trial.outcomes, frozenset(trial.policy.labels)) for trial in trials]
    results = [_result(trial, each, entails) for trial, each in zip(trials, answers, strict=True)]
    comparisons = [
        compare([one.name, other.name], [its, others], [_all_citations(one), _all_citations(other)])
        for (one, its), (other, others) in combinations(zip(results, answers, strict=True), 2)
    ]
    posts = len(trials[0].outcomes)
    return EvalReport(
        dataset=dataset, posts=posts, notes=list(notes), results=results, comparisons=comparisons
    )


def _all_citations(result: EvalResult) -> dict[str, int]:
    return result.citations | dict.fromkeys(result.never_cited, 0)


def _result(trial: EvalRun, answers: Answers, entails: Entails | None) -> EvalResult:
    outcomes, policy = trial.outcomes, trial.policy
    decisions = [outcome.decision for outcome in outcomes if outcome.decision]
    verdicts = Counter(decision.verdict for decision in decisions)
    labels = Counter(label for outcome in outcomes for label in outcome.example.labels)
    citations = count_citations(outcomes, policy)
    return EvalResult(
        name=trial.name,
        policy=policy.version,
        models={role: name for decision in decisions for role, name in decision.models.items()},
        verdicts={verdict: verdicts[verdict] for verdict in ("approve", "violation", "review")},
        unanswered=int((~answers.answered).sum()),
        labels_not_in_policy={label: labels[label] for label in sorted(labels.keys() - policy.labels.keys())},
        overall=answers.quality(),
        labels={label: answers.narrowed(outcomes, label).quality() for label in policy.labels},
        filter_pass_rate=share(answers.passed, answers.filtered),
        speed=_speed(trial, int(answers.answered.sum())),
        citations={rule: count for rule, count in citations.items() if count},
        never_cited=[rule for rule, count in citations.items() if not count],
        captions=score_captions(outcomes, entails) if entails else None,
        mistakes=_mistakes(outcomes, answers),
    )


def _speed(trial: EvalRun, answered: int) -> Speed:
    """Failing quickly is no speed, so only answered posts count."""
    per_min, price = 60 * answered / trial.seconds, trial.dollars_per_hour
    return Speed(
        seconds=trial.seconds,
        posts_per_min=per_min,
        dollars_per_million=price / 60 / per_min * 1e6 if answered and price is not None else None,
        dollars_per_hour=price,
        price_basis=trial.price_basis,
    )


def _mistakes(outcomes: Sequence[Prediction], answers: Answers) -> list[Mistake]:
    """Of each kind, those made with the most confidence."""
    mislabelled = np.array(
        [any(outcome.example.has(label) is False for label in outcome.label_scores) for outcome in outcomes]
    )
    kinds: list[tuple[Kind, Mask, int]] = [
        ("false alarm", answers.negative & answers.flagged, -1),
        ("miss", answers.positive & answers.approved, 1),
        ("wrong label", answers.found & mislabelled, -1),
        ("unanswered", ~answers.answered, 0),
    ]
    return [
        Mistake(
            kind=kind,
            uri=outcome.example.uri,
            text=outcome.example.text[:MAX_TEXT],
            labels=sorted(outcome.example.labels),
            decision=outcome.decision,
        )
        for kind, made, sign in kinds
        for at in sorted(np.flatnonzero(made), key=lambda at: sign * answers.scores[at])[:MISTAKES_OF_A_KIND]
        for outcome in [outcomes[int(at)]]
    ]
