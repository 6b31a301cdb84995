"""Chooses thresholds from cross-validated probabilities. Each row is weighted by the posts it represents."""

import numpy as np
from sklearn.metrics import roc_auc_score

from models.judges.classifier import REVIEW, VIOLATION
from models.training.adapters.probe import Reals
from models.training.adapters.rows import Mask

_Z = 1.28  # One-sided 90%: a threshold reaches its precision on similar posts about 9 times in 10.


def for_recall(scores: Reals, targets: Reals, weights: Reals, recall: float) -> float:
    """The highest threshold that reaches this recall. It is never above the actor's threshold for review."""
    order = np.argsort(scores[targets > 0])
    scores, weights = scores[targets > 0][order], weights[targets > 0][order]
    # As in conformal prediction, the next post counts as one more row, which may score lowest of all.
    allowed_misses = np.searchsorted(weights.cumsum(), (1 - recall) * (weights.sum() + 1), "right")
    return float(np.clip(scores[max(0, min(allowed_misses, len(scores)) - 1)] * 0.999, 1e-9, REVIEW))


def for_precision(scores: Reals, targets: Reals, weights: Reals, precision: float) -> float:
    """The lowest threshold, from the default up, above which Wilson's lower bound reaches the precision.

    With too few rows for that, both the observed precision and the threshold itself must reach it.
    """
    order = np.argsort(-scores)[: (scores > VIOLATION).sum()]
    thresholds = np.append(scores[order], VIOLATION)
    total = weights[order].cumsum()
    observed, count = (weights * targets)[order].cumsum() / total, total**2 / (weights[order] ** 2).cumsum()
    slack = _Z**2 / count
    bound = (observed + slack / 2 - np.sqrt(slack * (observed * (1 - observed) + slack / 4))) / (1 + slack)
    cuts = thresholds[1:] < thresholds[:-1]
    proven = thresholds[1:][cuts & (bound >= precision)].min(initial=1)
    unproven = thresholds[1:][cuts & (observed >= precision)].min(initial=thresholds[0])
    return float(min(proven, max(unproven, precision)))


def auroc_z(truth: Mask, scores: Reals) -> float:
    """By how many standard errors the AUROC is above 0.5, as in the Mann-Whitney test."""
    error = np.sqrt((1 / truth.sum() + 1 / (~truth).sum()) / 12)
    return float((roc_auc_score(truth, scores) - 0.5) / error)
