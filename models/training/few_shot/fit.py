"""Training a head from a few positives and no labelled negatives.

Negatives are mined from traffic, which also holds unlabelled positives. So a linear discriminant first
drops whatever is as similar to the examples as they are to each other. The nearest of the rest are the
hard negatives.
"""

import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from models.text.encoder import Floats
from models.training.few_shot.background import near_misses, synthetic_traffic
from models.trends.embeddings import SAME_TOPIC, Space, unit
from models.trends.head import MATCH, HeadQuality, Network

HIDDEN = 16
FOLDS = 5
HARD_NEGATIVES, EASY_NEGATIVES = 400, 600
_SHRINKAGE = 2  # Of the discriminant's covariance, towards the identity.
_MIN_SPREAD = 0.08  # A floor on the spread of the examples' scores, which is zero for copies of one post.
_REACH_MARGIN = 0.15  # In cosine similarity, beyond the least typical examples.


def fit_network(
    space: Space, examples: Sequence[Floats], traffic: Floats, counterexamples: Floats
) -> tuple[Network, HeadQuality]:
    """Each example is the vectors of one post. The same inputs give the same head."""
    rng = np.random.default_rng(0)
    examples = _shared_frames(examples)
    mined = _mine_negatives(space, _mean_vectors(examples), traffic, rng)

    positive_parts, negative_parts = [], []
    for fold in range(FOLDS):
        held = slice(fold, None, FOLDS)
        rest = [each for at, each in enumerate(examples) if at % FOLDS != fold]
        network = _fit(
            space, rest, np.delete(mined, held, axis=0), np.delete(counterexamples, held, axis=0), rng
        )
        misses = near_misses(space, _mean_vectors(examples[held]), rng)[held]
        positive_parts.append([network.logits(each).max() for each in examples[held]])
        negative_parts.append(network.logits(np.vstack([mined[held], counterexamples[held], misses])))
    positives, negatives = np.concatenate(positive_parts), np.concatenate(negative_parts)

    hits, mistakes = int((positives >= MATCH).sum()), int((negatives >= MATCH).sum())
    quality = HeadQuality(
        examples=len(positives),
        negatives=len(negatives),
        precision=round(hits / max(hits + mistakes, 1), 3),
        recall=round(hits / len(positives), 3),
    )
    return _fit(space, examples, mined, counterexamples, rng), quality


def _shared_frames(examples: Sequence[Floats]) -> list[Floats]:
    """Keep the frames of each video that are most like the other examples. The rest may be unrelated."""
    kept = []
    for at, own in enumerate(examples):
        if len(own) > 1:
            others = [*examples[:at], *examples[at + 1 :]]
            similarity = np.mean([(own @ other.T).max(axis=1) for other in others], axis=0)
            own = own[similarity >= similarity.max() - 0.05]
        kept.append(own)
    return kept


def _mean_vectors(examples: Sequence[Floats]) -> Floats:
    return unit(np.stack([each.mean(axis=0) for each in examples]))


def _mine_negatives(space: Space, examples: Floats, traffic: Floats, rng: np.random.Generator) -> Floats:
    candidates = np.vstack([traffic, synthetic_traffic(space, examples)])
    sample = rng.choice(candidates, min(len(candidates), 4000), replace=False)
    mean, covariance = sample.mean(axis=0), np.cov(sample.T)
    whiten = np.linalg.inv(covariance + np.eye(space.width) * covariance.trace() / space.width * _SHRINKAGE)
    own = examples - mean
    # Each example is scored by the others' discriminant, as an unseen one would be.
    leave_one_out = (own @ whiten * (own.sum(axis=0) - own)).sum(axis=1) / (len(own) - 1)
    scores = (candidates - mean) @ (whiten @ own.mean(axis=0)).astype(np.float32)
    cut = leave_one_out.mean() - 2.5 * max(leave_one_out.std(ddof=1), _MIN_SPREAD * leave_one_out.mean())
    order = np.argsort(-scores, kind="stable")
    order = order[scores[order] <= max(cut, np.median(scores))]
    if space.medium == "media":
        # Synthetic pictures are made from all the examples, so they would leak into every fold.
        order = order[order < len(traffic)]
    easy = rng.permutation(order[HARD_NEGATIVES:])[:EASY_NEGATIVES]
    return np.asarray(candidates[np.append(order[:HARD_NEGATIVES], easy)])


def _fit(
    space: Space, examples: Sequence[Floats], mined: Floats, counterexamples: Floats, rng: np.random.Generator
) -> Network:
    means = _mean_vectors(examples)
    mined = np.vstack([mined, near_misses(space, means, rng)])
    # Each post that the operator gave weighs 1, and the mined negatives weigh as much as all examples.
    groups = [*examples, mined, *counterexamples[:, None]]
    weights = np.concatenate([np.full(len(group), 1 / len(group)) for group in groups])
    positives = sum(map(len, examples))
    weights[positives : positives + len(mined)] *= len(examples)
    mean = mined.mean(axis=0)
    scale = 4 / np.linalg.norm(mined - mean, axis=1).mean()
    model = MLPClassifier((HIDDEN,), solver="lbfgs", alpha=3, max_iter=40, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        inputs = (np.vstack(groups) - mean) * scale
        model.fit(inputs, np.arange(len(inputs)) < positives, sample_weight=weights * 100 / len(examples))

    (hidden, output), (hidden_bias, output_bias) = model.coefs_, model.intercepts_
    total = means.sum(axis=0)
    to_the_others = (unit(total - means) * means).sum(axis=1)
    reach = min(np.quantile(to_the_others, 0.1), SAME_TOPIC[space.medium]) - _REACH_MARGIN
    # The centring and scaling of the inputs are folded into the hidden layer.
    hidden, hidden_bias = hidden * scale, hidden_bias - mean @ hidden * scale
    parts = hidden, hidden_bias, output[:, 0], output_bias, unit(total), [reach]
    return Network(*(np.asarray(part, np.float32) for part in parts))
