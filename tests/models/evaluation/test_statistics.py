import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from models.evaluation.statistics import Estimate, curve, exact_share, gwet_ac1, ranking, ratio, share

# Few distinct scores, so that there are many ties.
ROWS = st.lists(st.tuples(st.booleans(), st.integers(0, 6)), min_size=2, max_size=40).filter(
    lambda rows: len({truth for truth, _ in rows}) == 2
)


def scored(rows):
    random = np.random.default_rng(1)
    truth = random.random(rows) < 0.3
    return truth, (random.normal(size=rows) + 1.5 * truth).round(1)


@settings(max_examples=60)
@given(ROWS)
def test_areas_and_curves_agree_with_scikit_learn(rows):
    truth, scores = np.array([row[0] for row in rows]), np.array([row[1] for row in rows], float)
    auprc, auroc = ranking(truth, scores)
    assert auprc.value == pytest.approx(metrics.average_precision_score(truth, scores))
    assert auroc.value == pytest.approx(metrics.roc_auc_score(truth, scores))
    recall, precision = np.array(curve(truth, scores)).T
    assert np.diff(recall, prepend=0) @ precision == pytest.approx(auprc.value, abs=1e-3)


def test_intervals_agree_with_scipy_resampling_rows():
    truth, scores = scored(400)
    flagged = scores > 1
    ours = [
        (ranking(truth, scores)[0], metrics.average_precision_score, scores),
        (share(flagged, truth), lambda truth, flagged: flagged[truth].mean(), flagged),
        (ratio(2 * (truth & flagged), truth.astype(int) + flagged), metrics.f1_score, flagged),
    ]
    for estimate, statistic, answers in ours:
        theirs = stats.bootstrap(
            (truth, answers),
            statistic,
            paired=True,
            method="percentile",
            n_resamples=600,
            random_state=np.random.default_rng(2),
        )
        assert (estimate.low, estimate.high) == pytest.approx(tuple(theirs.confidence_interval), abs=0.015)


def test_intervals_are_the_same_each_time_and_in_any_order():
    truth, scores = scored(3000)
    assert ranking(truth, scores) == ranking(truth[::-1], scores[::-1])


def test_a_long_curve_is_thinned_and_keeps_its_end():
    truth = np.arange(5000) % 2 == 1
    points = curve(truth, -np.arange(5000.0))
    assert (len(points), points[-1]) == (200, (1, 0.5))


@pytest.mark.parametrize("hits", [0, 299])
def test_none_or_all_gets_the_exact_interval(hits):
    found = share(np.arange(299) < hits, np.ones(299, bool))
    assert (found.low, found.high) == pytest.approx(tuple(stats.binomtest(hits, 299).proportion_ci()))


def test_what_the_data_cannot_tell_is_none():
    yes, no, nothing = np.array([True]), np.array([False]), np.array([], bool)
    assert share(yes, no) is share(nothing, nothing) is gwet_ac1(nothing, nothing, 2) is None
    assert share(yes, yes) == Estimate(1.0, None, None)
    assert ranking(yes, np.ones(1)) == ranking(no, np.ones(1)) == (None, None)


def test_gwet_ac1_gives_the_published_example():
    """`cont3x3abstractors`, in the overview of Gwet's R package irrCAC: 0.8493305 (0.764, 0.935)."""
    table = np.array([[13, 0, 0], [0, 20, 7], [0, 4, 56]])
    first, second = (np.repeat(side.ravel(), table.ravel()) for side in np.indices(table.shape))
    found = gwet_ac1(first, second, categories=3)
    assert found.value == pytest.approx(0.8493305)
    assert (found.low, found.high) == pytest.approx((0.764, 0.935), abs=0.015)


@pytest.mark.parametrize(("hits", "among"), [(0, 1), (1, 1), (0, 50), (2, 100), (99, 100), (31, 4000)])
def test_the_exact_interval_agrees_with_scipy(hits, among):
    found = exact_share(hits, among)
    assert (found.low, found.high) == pytest.approx(stats.binomtest(hits, among).proportion_ci())
