"""What each shipped head learns from, and how its scores are calibrated."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.heads.calibration import PlattScaler
from models.heads.head import Head, HeadMeta, logsumexp
from models.heads.scorer import ENGLISH
from models.text.encoder import MINILM, MPNET, TOXIC_BERT, EncoderSpec, Window
from models.text.language import base_languages
from models.training.near_duplicates import text_keys
from models.training.text.augment import variants
from models.training.text.corpus import LABELS, CorpusRow, split
from models.training.text.fit import fit, fit_ngrams
from models.training.text.generate import generate
from models.training.text.states import cached_states
from models.training.text.written import WRITTEN, written_posts


class Adjustment(NamedTuple):
    """From log-odds on the held-out rows to log-odds on real posts, which break rules far less often."""

    slope: float
    ngram_gain: float  # The share of the n-gram model's log-odds that is added to each kind of abuse.
    offsets: tuple[float, ...]  # In the order of `LABELS`.


class Recipe(NamedTuple):
    encoder: EncoderSpec
    outputs: tuple[str, ...]
    adjustment: Adjustment
    public_rows: int | None = None  # How many of the shuffled public rows it uses, to bound the time.
    english_only: bool = False


_ABUSE = LABELS[:-2]
_NEWS_INSULT_WEIGHT = 0.3  # Many such rows only call a politician foolish, which the policy barely minds.
# These were set on the tuning half of the real posts: see docs/quality.md.
_FILTER = Adjustment(1.7, 1.0, (-3.3, -2.85, -2.5, -1.55, -1.95, -0.9, -4.5, -2.3))
_ACTOR = Adjustment(1.2, 0.4, (-2.8, -1.75, -2.2, -2.25, -1.5, -1.9, -3.2, -1.45))
RECIPES = {
    "filter": Recipe(MINILM, LABELS, _FILTER),
    "multilingual": Recipe(MPNET, (*LABELS, ENGLISH), _ACTOR),
    "english": Recipe(TOXIC_BERT, _ABUSE, _ACTOR, 14_000, english_only=True),
}


def rows_of(recipe: Recipe, data: Path, without: str | None = None) -> list[list[CorpusRow]]:
    """The training rows from `data`, our own training rows, and the held-out rows."""
    public, held_out = split(data)
    posts = written_posts()
    own = [*posts, *variants(posts), *generate()[::2]]  # A template's rows are much alike.

    def is_wanted(row: CorpusRow) -> bool:
        in_language = row.lang != without and (row.lang == "en" or not recipe.english_only)
        return in_language and not {*row.known}.isdisjoint(recipe.outputs)

    return [list(filter(is_wanted, rows)) for rows in (public[: recipe.public_rows], own, held_out)]


def training_keys(data: Path) -> NDArray[np.uint32]:
    """Hashes of the training rows, so that `train risk` never tests the shipped heads on them."""
    learned = (rows for recipe in RECIPES.values() for rows in rows_of(recipe, data)[:2])
    texts = {row.text for rows in learned for row in rows}
    return np.unique(np.array([text_keys(text)[0] for text in texts], np.uint32))


def train(recipe: Recipe, data: Sequence[list[CorpusRow]], cache: Path) -> Head:
    """`data` is what `rows_of` gives."""
    public, own, held_out = data
    rows = public + own
    states = cached_states(recipe.encoder, [row.text for row in rows + held_out], cache)
    languages = tuple(sorted(base_languages(row.lang for row in public)))
    meta = HeadMeta(encoder=recipe.encoder, outputs=recipe.outputs, languages=languages)
    targets = np.array(
        [[_target_and_weight(row, output) for output in meta.outputs] for row in rows], np.float32
    )
    head = fit(meta, states[: len(rows)], targets[..., 0], targets[..., 1])
    _calibrate(head, recipe.adjustment, held_out, states[len(rows) :])
    # One model serves every kind of abuse. A model for each kind did worse on real posts.
    abusive = [not {*row.labels}.isdisjoint(_ABUSE) for row in rows]
    gains = [recipe.adjustment.ngram_gain * (output in _ABUSE) for output in meta.outputs]
    ngrams: Any = fit_ngrams([row.text for row in rows], abusive)  # In fp16, to keep the file small.
    return Head(meta, head.tensors | {"ngrams": ngrams, "ngram_gain": np.array(gains, np.float32)})


def _target_and_weight(row: CorpusRow, output: str) -> tuple[float, float]:
    if output == ENGLISH:
        return row.lang == "en", 0 if row.lang == "und" else 0.3
    if output in row.labels:
        return 1, _NEWS_INSULT_WEIGHT if (output, row.source) == ("rude", "civil_comments_spans") else 1
    if output in row.known:
        return 0, 1
    return 0, _weight_if_unknown(row, output)


def _weight_if_unknown(row: CorpusRow, label: str) -> float:
    """How far a row counts against a label that nobody judged. Kinds of abuse often come together."""
    if label == "scam" and "spam" in row.labels:
        return 0.5 if row.source == WRITTEN else 0
    if label in ("self-harm", "graphic-media", "spam", "scam"):
        return 0.5
    if {*row.labels}.isdisjoint(_ABUSE):
        return 0.3
    if label == "rude" and {"intolerant", "threat"} & {*row.labels}:
        return 0
    if row.source == WRITTEN:
        return 0.5
    return 0.1 if label in ("sexual", "threat") else 0


def _calibrate(
    head: Head, adjustment: Adjustment, held_out: Sequence[CorpusRow], states: Sequence[NDArray[np.float16]]
) -> None:
    """Fold Platt scaling on the held-out rows, and then the adjustment, into the last layers."""
    labels = [output for output in head.meta.outputs if output != ENGLISH]
    count = len(labels)
    scores = [logsumexp(head.logits(Window("", [], each.astype(np.float32)))[:count]) for each in states]
    platt = PlattScaler.fit(scores, [not {*row.labels}.isdisjoint(labels) for row in held_out])
    for name in ("out.weight", "out.bias", "votes.weight", "votes.bias"):
        head.tensors[name][:count] *= platt.slope * adjustment.slope
    head.tensors["out.bias"][:count] += platt.offset * adjustment.slope + np.array(adjustment.offsets[:count])
