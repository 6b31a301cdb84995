"""Statistics with seeded bootstrap intervals. One that is undefined for the data is None.

Rows that a statistic cannot tell apart form one cell, and a resample is a multinomial draw over the
cells. That is the same as drawing rows, but costs nothing more for a large data set.
"""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

RESAMPLES = 1000
SEED = 0
TAIL = 0.025  # On each side of a 95% interval.
COUNTS_AT_ONCE = 1_000_000
CURVE_POINTS = 200

Column = NDArray[Any]  # One value for each row.
Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]


class Estimate(msgspec.Struct, frozen=True):
    value: float
    low: float | None = None
    high: float | None = None


def of_totals(statistic: Callable[..., Floats], *columns: Column) -> Estimate | None:
    """A function of the columns' totals. The columns hold booleans or small counts."""
    if not len(columns[0]):
        return None
    shape = [int(column.max()) + 1 for column in columns]
    codes, sizes = np.unique(np.ravel_multi_index(columns, shape), return_counts=True)
    cells = np.column_stack(np.unravel_index(codes, shape))
    return _bootstrap(sizes, lambda counts: [statistic(*(counts @ cells).T)])[0]


def ratio(numerator: Column, denominator: Column) -> Estimate | None:
    return of_totals(np.divide, numerator, denominator)


def share(hits: Mask, among: Mask) -> Estimate | None:
    """At a share of 0 or 1 every resample is the same, so the interval is the exact binomial one."""
    found, rows = ratio(hits & among, among), int(among.sum())
    if found is None or rows == 1 or 0 < found.value < 1:
        return found
    return exact_share(int(found.value) * rows, rows)


def exact_share(hits: int, among: int) -> Estimate | None:
    """With the Clopper-Pearson interval."""
    from scipy.special import betaincinv  # Slow to import, though much less so than `scipy.stats`.

    if not among:
        return None
    low = float(betaincinv(hits, among - hits + 1, TAIL)) if hits else 0.0
    high = float(betaincinv(hits + 1, among - hits, 1 - TAIL)) if hits < among else 1.0
    return Estimate(hits / among, low, high)


def ranking(truth: Mask, scores: Floats) -> Sequence[Estimate | None]:
    """Average precision (AUPRC) and AUROC."""
    if truth.all() or not truth.any():
        return None, None
    # Only the positives' scores are thresholds that matter. A negative ties with one or falls between two.
    levels = np.unique(-scores[truth])
    above, through = (np.searchsorted(levels, -scores, side) for side in ("left", "right"))
    cells = 3 * above + np.where(truth, 2, through - above)
    return _bootstrap(np.bincount(cells, minlength=3 * len(levels) + 3), _areas)


def curve(truth: Mask, scores: Floats) -> list[tuple[float, float]]:
    """(Recall, precision) as the threshold falls, at each rise in recall, thinned for drawing."""
    levels = np.unique(-scores[truth])
    found, flagged = (np.searchsorted(np.sort(-some), levels, "right") for some in (scores[truth], scores))
    kept = np.unique(np.linspace(0, len(levels) - 1, CURVE_POINTS).round().astype(int))
    return [(round(float(found[at] / found[-1]), 4), round(float(found[at] / flagged[at]), 4)) for at in kept]


def gwet_ac1(first: Column, second: Column, categories: int) -> Estimate | None:
    """Agreement beyond chance which, unlike kappa, holds up when one category is rare (Gwet, 2008)."""

    def coefficient(rows: Floats, agreed: Floats, *uses: Floats) -> Floats:
        shares = np.array(uses) / (2 * rows)
        chance = (shares * (1 - shares)).sum(axis=0) / (categories - 1)
        return np.asarray((agreed / rows - chance) / (1 - chance))

    uses = [(first == category).astype(int) + (second == category) for category in range(categories)]
    return of_totals(coefficient, np.ones(len(first), bool), first == second, *uses)


def _areas(counts: Floats) -> list[Floats]:
    """Each threshold has three cells: negatives above it, negatives tied with it, and its positives."""
    between, tied, positives = counts[:, 0::3], counts[:, 1::3], counts[:, 2::3]
    found, wrong = positives.cumsum(axis=1), (between + tied).cumsum(axis=1)
    precision = found / np.maximum(found + wrong, 1)
    outranked = np.einsum("ij,ij->i", positives, wrong - tied / 2) / (found[:, -1] * wrong[:, -1])
    return [np.einsum("ij,ij->i", positives, precision) / found[:, -1], 1 - outranked]


def _bootstrap(sizes: Column, statistics: Callable[[Floats], list[Floats]]) -> list[Estimate | None]:
    """`statistics` takes row counts of shape (resamples, cells), and gives an array for each statistic."""
    random, rows = np.random.default_rng(SEED), sizes.sum()
    step, filled = max(1, COUNTS_AT_ONCE // len(sizes)), np.flatnonzero(sizes)
    with np.errstate(divide="ignore", invalid="ignore"):
        values = [statistics(sizes[None].astype(float))]
        for done in range(0, RESAMPLES, step):
            counts = np.zeros((min(step, RESAMPLES - done), len(sizes)))
            counts[:, filled] = random.multinomial(rows, sizes[filled] / rows, len(counts))
            values.append(statistics(counts))
    return [_estimate(each[0], each[1:]) for each in np.concatenate(values, axis=1)]


def _estimate(value: float, resampled: Floats) -> Estimate | None:
    if not np.isfinite(value):
        return None
    low, high = np.quantile(resampled[np.isfinite(resampled)], [TAIL, 1 - TAIL]).tolist()
    # Resamples that all agree show too little variety in the data, not certainty.
    return Estimate(float(value), low, high) if high - low > 1e-12 else Estimate(float(value))
