"""Logistic regression over posts, each of which scores as the highest of its windows or frames."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from models.heads.adapter import SPELLINGS
from models.text.encoder import Floats

FOLDS = 4
PENALTIES = (30, 3, 0.3, 0.03)
_TRUST = 10  # How firmly the factor for the log-odds so far is held near 1.
_SHARPNESS = 3  # Of the smooth maximum over a post's parts.

Reals = NDArray[np.float64]


class Problem(NamedTuple):
    features: Floats  # A row for each part. A post's parts are together.
    so_far: Reals  # Each part's log-odds.
    sizes: NDArray[np.int64]  # From here on, one value for each post.
    targets: Reals
    weights: Reals
    folds: NDArray[np.int64]  # Negative for one that is always learned from, and never measured.
    spellings: int = SPELLINGS  # How many of the features, at the end, are spellings.


class Probe(NamedTuple):
    weights: Reals  # A row of a `Lesson`, giving calibrated log-odds.
    logits: Reals  # Of each measured post, by a fit that had not seen it.


def fit(problem: Problem, penalties: Sequence[float] = PENALTIES) -> Probe:
    """The mean of the folds' fits, at the penalty that serves unseen posts best."""
    centre, spread = problem.features.mean(axis=0), np.ones(problem.features.shape[1], np.float32)
    dense = len(spread) - problem.spellings  # A rare spelling must not count for as much as a common one.
    deviation = problem.features[:, :dense].std(axis=0)
    spread[:dense] = (deviation + 0.01 * deviation.mean() + 1e-3) * np.sqrt(dense)
    x = problem.features - centre
    x /= spread
    starts = np.cumsum(problem.sizes) - problem.sizes
    measured = problem.folds >= 0
    fits = np.tile(np.append(np.zeros(len(spread)), [1, 0]), (FOLDS, 1))
    least = np.inf
    for penalty in penalties:
        logits = np.zeros(len(starts))
        for fold in range(FOLDS):
            unseen = problem.folds == fold
            # Square roots, or the few audited posts, each standing for fifty, would decide everything.
            fits[fold] = _solve(problem, x, np.sqrt(problem.weights) * ~unseen, penalty, fits[fold])
            logits[unseen] = np.maximum.reduceat(_logits(x, problem.so_far, fits[fold]), starts)[unseen]
        slope, shift, loss = _platt(logits[measured], problem.targets[measured], problem.weights[measured])
        if loss >= least:
            break
        least, weights = loss, fits.mean(axis=0) * slope
        weights[:-2] /= spread
        weights[-1] += shift - weights[:-2] @ centre
        best = Probe(weights, logits[measured] * slope + shift)
    return best


def _logits(x: Floats, so_far: Reals, weights: Reals) -> Reals:
    return np.asarray(x @ weights[:-2].astype(np.float32) + weights[-2] * so_far + weights[-1])


def _solve(problem: Problem, x: Floats, counts: Reals, penalty: float, start: Reals) -> Reals:
    sizes, starts = problem.sizes, np.cumsum(problem.sizes) - problem.sizes
    firmness = np.append(np.full(x.shape[1], penalty), [_TRUST, 0.01])
    rest = np.append(np.zeros(x.shape[1]), [1, 0])

    def loss(weights: Reals) -> tuple[float, Reals]:
        parts = _SHARPNESS * _logits(x, problem.so_far, weights)
        peaks = np.logaddexp.reduceat(parts, starts)
        value, slopes = _cross_entropy(peaks / _SHARPNESS, problem.targets, counts)
        slopes = np.repeat(slopes, sizes) * np.exp(parts - np.repeat(peaks, sizes))
        gradient = np.append(slopes.astype(np.float32) @ x, [slopes @ problem.so_far, slopes.sum()])
        pull = firmness * (weights - rest)
        return value + pull @ (weights - rest) / 2, gradient + pull

    options = {"maxiter": 100, "ftol": 1e-5}
    return np.asarray(minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x)


def _platt(logits: Reals, targets: Reals, weights: Reals) -> tuple[float, float, float]:
    """A slope, a shift and their loss. The targets are softened, so that few rows give no certainty."""
    high, low = 1 - 1 / ((targets > 0).sum() + 2), 1 / ((targets == 0).sum() + 2)
    softened = np.clip(targets, low, high)

    def loss(line: Reals) -> tuple[float, Reals]:
        value, slopes = _cross_entropy(line[0] * logits + line[1], softened, weights / weights.sum())
        return value, np.array([slopes @ logits, slopes.sum()])

    found = minimize(loss, [1, 0], jac=True, method="L-BFGS-B", bounds=[(1e-3, None), (None, None)])
    return found.x[0], found.x[1], found.fun


def _cross_entropy(logits: Reals, targets: Reals, counts: Reals) -> tuple[float, Reals]:
    return float(counts @ (np.logaddexp(0, logits) - targets * logits)), counts * (expit(logits) - targets)
