"""Training a head from a few positives and no labelled negatives.

Traffic is the source of negatives, but it holds more of the very thing that is taught. So a linear
discriminant first sets aside whatever looks as much like the examples as they look like each other.
The nearest of the rest are the hard negatives.
"""

import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from models.training.few_shot.background import near_misses, ordinary
from models.trends.embeddings import SAME, Floats, Space, unit
from models.trends.head import MATCH, HeadQuality, Network

HIDDEN = 16
FOLDS = 5
HARD, EASY = 400, 600
_SHRINK = 2  # Of the discriminant's covariance towards a sphere.
_LEAST_SPREAD = 0.08  # Assumed of the examples' scores, since copies of one post have none.
_SLACK = 0.15  # Of cosine, beyond the least typical examples.


def learn(
    space: Space, examples: Sequence[Floats], traffic: Floats, unlike: Floats
) -> tuple[Network, HeadQuality]:
    """Each example is the vectors of one post. The same inputs give the same head."""
    chance = np.random.default_rng(0)
    examples = _telling_frames(examples)
    found = _negatives(space, _typical(examples), traffic, chance)

    positive_parts, negative_parts = [], []
    for fold in range(FOLDS):
        held = slice(fold, None, FOLDS)
        rest = [each for at, each in enumerate(examples) if at % FOLDS != fold]
        network = _fit(space, rest, np.delete(found, held, axis=0), np.delete(unlike, held, axis=0), chance)
        misses = near_misses(space, _typical(examples[held]), chance)[held]
        positive_parts.append([network.logits(each).max() for each in examples[held]])
        negative_parts.append(network.logits(np.vstack([found[held], unlike[held], misses])))
    positives, negatives = np.concatenate(positive_parts), np.concatenate(negative_parts)

    hits, mistakes = int((positives >= MATCH).sum()), int((negatives >= MATCH).sum())
    quality = HeadQuality(
        examples=len(positives),
        negatives=len(negatives),
        precision=round(hits / max(hits + mistakes, 1), 3),
        recall=round(hits / len(positives), 3),
    )
    return _fit(space, examples, found, unlike, chance), quality


def _telling_frames(examples: Sequence[Floats]) -> list[Floats]:
    """Of a video's frames, those most like the other examples. The rest may show anything."""
    kept = []
    for at, own in enumerate(examples):
        if len(own) > 1:
            others = [*examples[:at], *examples[at + 1 :]]
            likeness = np.mean([(own @ other.T).max(axis=1) for other in others], axis=0)
            own = own[likeness >= likeness.max() - 0.05]
        kept.append(own)
    return kept


def _typical(examples: Sequence[Floats]) -> Floats:
    return unit(np.stack([each.mean(axis=0) for each in examples]))


def _negatives(space: Space, examples: Floats, traffic: Floats, chance: np.random.Generator) -> Floats:
    candidates = np.vstack([traffic, ordinary(space, examples)])
    sample = chance.choice(candidates, min(len(candidates), 4000), replace=False)
    mean, covariance = sample.mean(axis=0), np.cov(sample.T)
    whiten = np.linalg.inv(covariance + np.eye(space.width) * covariance.trace() / space.width * _SHRINK)
    own = examples - mean
    # Each example is scored by the others' discriminant, as an unseen one would be.
    unseen = (own @ whiten * (own.sum(axis=0) - own)).sum(axis=1) / (len(own) - 1)
    scores = (candidates - mean) @ (whiten @ own.mean(axis=0)).astype(np.float32)
    cut = unseen.mean() - 2.5 * max(unseen.std(ddof=1), _LEAST_SPREAD * unseen.mean())
    order = np.argsort(-scores, kind="stable")
    order = order[scores[order] <= max(cut, np.median(scores))]
    if space.medium == "media":  # Those stand-ins are made from all the examples, the held-out ones too.
        order = order[order < len(traffic)]
    return np.asarray(candidates[np.r_[order[:HARD], chance.permutation(order[HARD:])[:EASY]]])


def _fit(
    space: Space, examples: Sequence[Floats], found: Floats, unlike: Floats, chance: np.random.Generator
) -> Network:
    typical = _typical(examples)
    found = np.vstack([found, near_misses(space, typical, chance)])
    # Each post that the operator gave weighs 1, and the found negatives as much as all the examples.
    groups = [*examples, found, *unlike[:, None]]
    weights = np.concatenate([np.full(len(group), 1 / len(group)) for group in groups])
    positives = sum(map(len, examples))
    weights[positives : positives + len(found)] *= len(examples)
    mean = found.mean(axis=0)
    scale = 4 / np.linalg.norm(found - mean, axis=1).mean()
    model = MLPClassifier((HIDDEN,), solver="lbfgs", alpha=3, max_iter=40, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        inputs = (np.vstack(groups) - mean) * scale
        model.fit(inputs, np.arange(len(inputs)) < positives, sample_weight=weights * 100 / len(examples))

    (hidden, output), (hidden_bias, output_bias) = model.coefs_, model.intercepts_
    total = typical.sum(axis=0)
    to_the_others = (unit(total - typical) * typical).sum(axis=1)
    reach = min(np.quantile(to_the_others, 0.1), SAME[space.medium]) - _SLACK
    parts = (
        hidden * scale,
        hidden_bias - mean @ hidden * scale,
        output[:, 0],
        output_bias,
        unit(total),
        [reach],
    )
    return Network(*(np.asarray(part, np.float32) for part in parts))
