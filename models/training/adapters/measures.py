"""Thresholds and figures, from rows that each stand for some number of posts."""

import numpy as np
from sklearn.metrics import roc_auc_score

from models.judges.classifier import REVIEW, VIOLATION
from models.training.adapters.probe import Reals
from models.training.adapters.rows import Mask

_CAUTION = 1.28  # Standard errors: a threshold gives its precision on like posts about 9 times in 10.


def for_recall(chances: Reals, targets: Reals, weights: Reals, recall: float) -> float:
    """The highest threshold that passes on this share, but none that keeps a `review` from the actor."""
    order = np.argsort(chances[targets > 0])
    chances, weights = chances[targets > 0][order], weights[targets > 0][order]
    # The next post may fall below any of these, so one fewer may be missed than the share allows.
    affordable = np.searchsorted(weights.cumsum(), (1 - recall) * (weights.sum() + 1), "right")
    return float(np.clip(chances[max(0, min(affordable, len(chances)) - 1)] * 0.999, 1e-9, REVIEW))


def for_precision(chances: Reals, targets: Reals, weights: Reals, precision: float) -> float:
    """The lowest threshold, from the default up, over which Wilson's lower bound reaches the precision.

    Few rows give no such bound. It then takes both their observed precision and each post's own chance.
    """
    order = np.argsort(-chances)[: (chances > VIOLATION).sum()]
    thresholds = np.append(chances[order], VIOLATION)
    total = weights[order].cumsum()
    right, count = (weights * targets)[order].cumsum() / total, total**2 / (weights[order] ** 2).cumsum()
    slack = _CAUTION**2 / count
    bound = (right + slack / 2 - np.sqrt(slack * (right * (1 - right) + slack / 4))) / (1 + slack)
    cuts = thresholds[1:] < thresholds[:-1]
    proven = thresholds[1:][cuts & (bound >= precision)].min(initial=1)
    observed = thresholds[1:][cuts & (right >= precision)].min(initial=thresholds[0])
    return float(min(proven, max(observed, precision)))


def auroc(truth: Mask, scores: Reals, weights: Reals) -> float:
    return round(float(roc_auc_score(truth, scores, sample_weight=weights)), 3)


def over_chance(truth: Mask, scores: Reals) -> float:
    """By how many standard errors the ranking beats that of shuffled labels."""
    error = np.sqrt((1 / truth.sum() + 1 / (~truth).sum()) / 12)
    return float((roc_auc_score(truth, scores) - 0.5) / error)


def share(values: Reals | Mask, among: Mask, weights: Reals) -> float | None:
    return round(float(np.average(values[among], weights=weights[among])), 3) if among.any() else None
