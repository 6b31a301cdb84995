"""Compares a head with and without a new adapter, on rows that neither was trained on."""

from collections.abc import Sequence

import msgspec
import numpy as np
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from models.heads.adapter import LinearAdapter, Score
from models.heads.head import Head
from models.heads.risk import ESCALATE
from models.judges.classifier import REVIEW, VIOLATION
from models.training.adapters.label_fit import FitRow, LabelFit
from models.training.adapters.measures import auroc_z
from models.training.adapters.probe import Reals
from models.training.adapters.rows import Mask

# Standard errors above chance. Shuffled labels pass both tests less than once in 10,000 tries.
_TRAINING_Z, _HOLDOUT_Z = 3, 2
_MAX_FORGETTING = 0.05  # The share of the built-in sentences that may newly be judged wrongly.
_MAX_RECALL_LOSS = 0.05
# One-sided 90%. A rare label has few held-out positives, so a stricter test would see no loss.
_LOSS_Z = 1.28


class HoldoutMetrics(msgspec.Struct, frozen=True):
    """At the filter's threshold for escalating, or the actor's for a violation."""

    auroc: float
    recall: float | None
    precision: float | None
    share: float | None  # The share of all posts that are above the threshold.
    flag_rate: float | None = None  # The share of recent traffic that the actor flags, for any label.


class HoldoutResult(msgspec.Struct, frozen=True, kw_only=True):
    head: str
    label: str
    medium: str
    trained_on: int
    tried_on: int
    positives: int
    current: HoldoutMetrics
    new: HoldoutMetrics
    threshold: float
    failure: str | None


def check_adapter(
    fit: LabelFit, adapter: LinearAdapter, z: float, held_out: Sequence[FitRow], built_in: Sequence[FitRow]
) -> HoldoutResult:
    """`z` is from `LabelFit.fit`. `built_in` holds the built-in sentences that were not in the replay set."""
    adapted, targets = fit.head.with_adapters([adapter]), fit.targets(held_out)
    positive, weights = targets > 0, np.array([row.labelled.weight for row in held_out])

    def mean(values: Reals | Mask, among: Mask) -> float | None:
        return round(float(np.average(values[among], weights=weights[among])), 3) if among.any() else None

    def metrics(logits: Reals, flagged: Mask) -> HoldoutMetrics:
        auroc = round(float(roc_auc_score(positive, logits, sample_weight=weights)), 3)
        return HoldoutMetrics(
            auroc, mean(flagged, positive), mean(targets, flagged), mean(flagged, weights > 0)
        )

    logits, flagged = _predict(fit, adapted, held_out)
    old, new = metrics(*_predict(fit, fit.head, held_out)), metrics(logits, flagged)
    failure = None
    if z < _TRAINING_Z or auroc_z(positive, logits) < _HOLDOUT_Z:
        failure = "no better than chance"
    elif new.auroc < old.auroc:
        failure = "worse than the current head"
    elif fit.is_filter and _falls_short(new.recall, old.recall, fit.goal, positive.sum()):
        failure = "passes on fewer than the current head"
    elif not fit.is_filter and _falls_short(new.precision, old.precision, fit.goal, flagged.sum()):
        failure = "labels wrongly more often than the current head"
    elif not adapter.meta.media and _forgets(fit, adapted, built_in):
        failure = "misjudges built-in examples"
    elif not fit.is_filter and _finds_fewer(fit, adapted, held_out):
        failure = "finds fewer than the current head"
    return HoldoutResult(
        head="filter" if fit.is_filter else "actor",
        label=fit.label,
        medium="frames" if adapter.meta.media else "words",
        trained_on=len(fit.rows),
        tried_on=len(held_out),
        positives=int(positive.sum()),
        current=old,
        new=new,
        threshold=round(adapter.meta.threshold, 4),
        failure=failure,
    )


def _falls_short(new: float | None, current: float | None, goal: float, rows: int) -> bool:
    """Whether a rate is significantly below both the current rate and the goal."""
    least = goal if current is None else min(current, goal)
    return new is not None and new < least - _HOLDOUT_Z * (least * (1 - least) / rows) ** 0.5 - 1 / rows


def _finds_fewer(fit: LabelFit, adapted: Head, held_out: Sequence[FitRow]) -> bool:
    """Whether the actor labels clearly fewer of the positives, or flags clearly fewer of the sure ones."""
    targets, weights = fit.targets(held_out), np.array([row.labelled.weight for row in held_out])
    for threshold, positive in ((None, targets > 0), (REVIEW, targets > 0.5)):
        old, new = (_predict(fit, head, held_out, threshold)[1].astype(int) for head in (fit.head, adapted))
        if is_clear_loss((old - new)[positive], weights[positive]):
            return True
    return False


def is_clear_loss(lost: Reals, weights: Reals) -> bool:
    """McNemar's test. `lost` is 1 for each positive that is newly missed, and -1 for each newly found."""
    significant = lost.sum() > _LOSS_Z * np.count_nonzero(lost) ** 0.5
    return bool(significant and np.average(lost, weights=weights) > _MAX_RECALL_LOSS)


def _predict(
    fit: LabelFit, head: Head, rows: Sequence[FitRow], threshold: float | None = None
) -> tuple[Reals, Mask]:
    """Each row's logit, and whether it is above `threshold`, by default the one that serving uses."""
    scores = [_max_score(fit.label, head, row) for row in rows]
    default = ESCALATE if fit.is_filter else VIOLATION
    thresholds = [threshold or (score.adapter.threshold if score.adapter else default) for score in scores]
    logits = np.array([score.logit for score in scores])
    return logits, expit(logits) > np.array(thresholds)


def _max_score(label: str, head: Head, row: FitRow) -> Score:
    # A row that the head does not score is below every threshold, and ranks by its frames' zero-shot scores.
    frames = (frame for segment in row.segments if segment.media for frame in segment.media.frames)
    unscored = Score(max((frame.resembles.get(label, 0) for frame in frames), default=0) - 30)
    return max(filter(None, row.scores(head, label)), key=lambda score: score.logit, default=unscored)


def _forgets(fit: LabelFit, adapted: Head, built_in: Sequence[FitRow]) -> bool:
    """Whether the head newly misses too many positives or, as the actor, flags too many harmless rows."""
    if not (rows := [row for row in built_in if fit.label in row.labelled.truth]):
        return False
    positive = fit.targets(rows) > 0
    harmless = np.array([not any(row.labelled.truth.values()) for row in rows])
    threshold = None if fit.is_filter else REVIEW
    old, new = (_predict(fit, head, rows, threshold)[1].astype(int) for head in (fit.head, adapted))
    regressions = [(old - new)[positive], *([] if fit.is_filter else [(new - old)[harmless]])]
    return any(each.sum() > max(1, _MAX_FORGETTING * len(each)) for each in regressions)
