import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from models.training.adapters import measures, probe
from models.training.adapters.holdout import _falls_short, is_clear_loss
from models.training.adapters.rows import LabelledPost, Split
from models.training.near_duplicates import text_keys
from streams.events import Frame, Media
from tests.support import make_post

NOTHING = np.empty(0, np.uint32)


def gibberish(chance, words=14):
    return " ".join("".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=5)) for _ in range(words))


@pytest.mark.parametrize("authors", [0, 30])
@pytest.mark.parametrize("seed", range(3))
def test_no_author_or_near_duplicate_is_on_both_sides(seed, authors):
    chance = random.Random(seed)
    texts = [gibberish(chance) for _ in range(150)]
    origins = [*range(150), *chance.choices(range(30), k=100)]
    rows = [
        LabelledPost(
            make_post(
                f"@user{n} {texts[origin].upper()} {n % 9}!", did=f"did:{n % authors}" if authors else ""
            ),
            {"rude": origin % 7 == 0},
        )
        for n, origin in enumerate(origins)
    ]
    split = Split(rows)
    training, held = np.flatnonzero(split.training), np.flatnonzero(split.held_out(NOTHING))
    assert len(training) > 120 and len(held) > 15
    assert {rows[at].truth["rude"] for at in held} == {True, False}
    assert {origins[at] for at in training}.isdisjoint(origins[at] for at in held)
    assert {rows[at].post.did for at in training} & {rows[at].post.did for at in held} <= {""}

    # A later training, on other rows too, is not tried on what this one learned.
    later = [
        *rows[::2],
        *(LabelledPost(make_post(gibberish(chance), did=row.post.did), row.truth) for row in rows),
    ]
    tried = [later[at].post for at in np.flatnonzero(Split(later).held_out(split.training_keys()))]
    learned = {name for at in training for name in (rows[at].post.text, rows[at].post.did)} - {""}
    assert tried and not any({post.text, post.did} & learned for post in tried)


def test_copies_of_a_picture_stay_together_whatever_is_said_of_them():
    chance = np.random.default_rng(0)
    vectors = np.tile(chance.normal(size=(40, 64)), (2, 1)) + chance.normal(size=(80, 64)) * 0.02
    media = [
        Media(kind="image", frames=(Frame(key="k", embedding=v.astype("f2").tobytes()),)) for v in vectors
    ]
    clusters = Split([LabelledPost(make_post("look", media=(each,)), {"porn": 0}) for each in media]).clusters
    assert (clusters[:40] == clusters[40:]).all() and len(set(clusters)) == 40


@given(st.text(max_size=40))
def test_any_text_has_keys(text):
    assert text_keys(text) == text_keys(f"\u200b{text}") != []


@pytest.mark.parametrize("goal", [0.9, 0.95])
def test_thresholds_give_their_recall_and_precision_on_other_posts(goal):
    chance = np.random.default_rng(0)
    chances = expit(chance.normal(-2, 2.5, (2, 20_000)))
    targets = (chance.random(chances.shape) < chances) * 1.0
    # As from the ledger, where one low-scoring post in five was audited.
    kept = (chances[0] > 0.3) | (chance.random(20_000) < 0.2)
    sample = chances[0, kept], targets[0, kept], np.where(chances[0, kept] > 0.3, 1, 5.0)
    passed = chances[1] > measures.for_recall(*sample, goal)
    assert passed[targets[1] > 0].mean() == pytest.approx(goal, abs=0.025)
    precision = targets[1, chances[1] > measures.for_precision(*sample, goal)].mean()
    assert goal - 0.01 < precision < goal + 0.05


def test_nothing_is_labelled_at_scores_that_were_mostly_wrong():
    chances = np.linspace(0.5, 0.99, 40)
    assert measures.for_precision(chances, np.arange(40) % 3 == 1, np.ones(40), 0.9) >= 0.99


def test_a_probe_finds_the_one_part_that_matters_and_is_calibrated():
    chance = np.random.default_rng(0)
    features = chance.normal(size=(1500, 3, 6)).astype(np.float32)
    true = expit(3 * features[..., 0].max(axis=1) - 4)
    targets = (chance.random(1500) < true) * 1.0
    problem = probe.Problem(
        features.reshape(-1, 6),
        np.zeros(4500),
        np.full(1500, 3),
        targets,
        np.ones(1500),
        np.arange(1500) % 4,
        0,
    )
    weights, logits = probe.fit(problem)
    for found in (logits, (features @ weights[:-2] + weights[-1]).max(axis=1)):
        assert np.abs(expit(found) - true).mean() < 0.04


@pytest.mark.parametrize(
    ("new", "current", "among", "short"),
    [(0.8, 0.99, 200, True), (0.94, 0.99, 200, False), (0.8, 0.99, 10, False), (0.8, 0.7, 200, False)],
)
def test_a_threshold_falls_short_only_clearly_below_both_the_aim_and_the_current_head(
    new, current, among, short
):
    assert _falls_short(new, current, 0.95, among) == short


@pytest.mark.parametrize(
    ("lost", "found", "positives", "clear"),
    [(3, 0, 7, True), (1, 0, 7, False), (12, 10, 40, False), (20, 0, 1000, False), (0, 0, 0, False)],
)
def test_recall_is_clearly_lost_only_beyond_chance_and_by_a_real_share(lost, found, positives, clear):
    changes = np.repeat([1, -1, 0], [lost, found, positives - lost - found])
    assert is_clear_loss(changes, np.ones(positives)) == clear
