import numpy as np
import pytest
from scipy.special import expit

from models.heads.calibration import PlattScaler


@pytest.mark.parametrize(("slope", "offset"), [(0.3, -1), (2, 0.5)])
def test_the_line_behind_the_labels_is_recovered(slope, offset):
    random = np.random.default_rng(0)
    logits = random.normal(0, 3, 20_000)
    scaler = PlattScaler.fit(logits, random.random(len(logits)) < expit(slope * logits + offset))
    assert (scaler.slope, scaler.offset) == pytest.approx((slope, offset), abs=0.08)
    assert scaler.probability(scaler.midpoint) == pytest.approx(0.5)


def test_a_few_perfect_rows_give_no_certainty():
    scaler = PlattScaler.fit([-20] * 3 + [20] * 3, [False] * 3 + [True] * 3)
    assert scaler.probability(20) == pytest.approx(4 / 5, abs=0.01)


def test_weights_move_the_prior_and_bounds_hold_the_slope():
    logits, targets = [-1, 1, -1, 1], [0, 0, 1, 1]
    scaler = PlattScaler.fit(logits, targets, weights=[9, 9, 1, 1], slope_bounds=(0.02, 4))
    assert scaler.slope == pytest.approx(0.02)
    assert scaler.probability(0) == pytest.approx(0.9 * 0.25 + 0.1 * 0.75, abs=0.01)
