"""Multiple-instance logistic regression: a post's logit is the highest of its segments' logits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from models.heads.calibration import PlattScaler
from models.heads.features import CHAR_NGRAMS
from models.text.encoder import Floats

FOLDS = 4
PENALTIES = (30, 3, 0.3, 0.03)
_CURRENT_PENALTY = 10  # Keeps the weight on the head's current logit near 1.
_SHARPNESS = 3  # Of the smooth maximum over a post's segments.

Reals = NDArray[np.float64]


class Problem(NamedTuple):
    features: Floats  # A row for each segment. A post's segments are adjacent.
    current: Reals  # Each segment's logit from the current head.
    sizes: NDArray[np.int64]  # Each post's number of segments. The fields below are also per post.
    targets: Reals
    weights: Reals
    folds: NDArray[np.int64]  # Negative for a post that is always trained on and never validated.
    char_ngrams: int = CHAR_NGRAMS  # How many of the last features are character n-grams.


def fit(problem: Problem, penalties: Sequence[float] = PENALTIES) -> tuple[Reals, Reals]:
    """A calibrated row of `LinearAdapter.weights`, and the out-of-fold logit of each validated post.

    The weights are the mean over the folds, at the L2 penalty with the lowest out-of-fold loss.
    """
    centre, spread = problem.features.mean(axis=0), np.ones(problem.features.shape[1], np.float32)
    dense = len(spread) - problem.char_ngrams  # Scaling the n-grams would inflate the rare ones.
    deviation = problem.features[:, :dense].std(axis=0)
    spread[:dense] = (deviation + 0.01 * deviation.mean() + 1e-3) * np.sqrt(dense)
    x = problem.features - centre
    x /= spread
    starts = np.cumsum(problem.sizes) - problem.sizes
    validated = problem.folds >= 0
    fits = np.tile(np.append(np.zeros(len(spread)), [1, 0]), (FOLDS, 1))
    best_loss = np.inf
    for penalty in penalties:
        logits = np.zeros(len(starts))
        for fold in range(FOLDS):
            unseen = problem.folds == fold
            # Without the square root, a few audited posts with a weight of fifty would dominate.
            fits[fold] = _solve(problem, x, np.sqrt(problem.weights) * ~unseen, penalty, fits[fold])
            logits[unseen] = np.maximum.reduceat(_logits(x, problem.current, fits[fold]), starts)[unseen]
        slope, shift, loss = PlattScaler.fit(
            logits[validated], problem.targets[validated], problem.weights[validated]
        )
        if loss >= best_loss:
            break
        best_loss, weights = loss, fits.mean(axis=0) * slope
        weights[:-2] /= spread
        weights[-1] += shift - weights[:-2] @ centre
        best = weights, logits[validated] * slope + shift
    return best


def _logits(x: Floats, current: Reals, weights: Reals) -> Reals:
    return np.asarray(x @ weights[:-2].astype(np.float32) + weights[-2] * current + weights[-1])


def _solve(problem: Problem, x: Floats, counts: Reals, penalty: float, start: Reals) -> Reals:
    sizes, starts = problem.sizes, np.cumsum(problem.sizes) - problem.sizes
    penalties = np.append(np.full(x.shape[1], penalty), [_CURRENT_PENALTY, 0.01])
    prior = np.append(np.zeros(x.shape[1]), [1, 0])

    def loss(weights: Reals) -> tuple[float, Reals]:
        logits = _SHARPNESS * _logits(x, problem.current, weights)
        peaks = np.logaddexp.reduceat(logits, starts)
        pooled = peaks / _SHARPNESS
        value = float(counts @ (np.logaddexp(0, pooled) - problem.targets * pooled))
        slopes = np.repeat(counts * (expit(pooled) - problem.targets), sizes) * np.exp(
            logits - np.repeat(peaks, sizes)
        )
        gradient = np.append(slopes.astype(np.float32) @ x, [slopes @ problem.current, slopes.sum()])
        pull = penalties * (weights - prior)
        return value + pull @ (weights - prior) / 2, gradient + pull

    options = {"maxiter": 100, "ftol": 1e-5}
    return np.asarray(minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x)
