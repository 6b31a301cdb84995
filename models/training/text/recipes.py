"""What each shipped head learns from, and how its scores are calibrated."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.heads.calibration import PlattScaler
from models.heads.head import Head, HeadMeta, logsumexp
from models.heads.scorer import ENGLISH
from models.text.encoder import MINILM, MPNET, TOXIC_BERT, EncoderSpec
from models.training.near_duplicates import text_keys
from models.training.text.corpus import CorpusRow, split
from models.training.text.fit import fit
from models.training.text.generate import LABELS, generate
from models.training.text.states import cached_states


class Recipe(NamedTuple):
    encoder: EncoderSpec
    outputs: tuple[str, ...]
    rows: int  # How many of the shuffled training rows it uses, to bound the time.
    whole: tuple[str, ...] = ()  # Languages whose rows are all used, even beyond that number.
    english_only: bool = False
    is_filter: bool = False


RECIPES = {
    "filter": Recipe(MINILM, LABELS, 21_000, is_filter=True),
    "multilingual": Recipe(MPNET, (*LABELS, ENGLISH), 14_000, whole=("de",)),
    "english": Recipe(TOXIC_BERT, LABELS, 12_000, english_only=True),
}

# Added to each label's log-odds. A third of the training rows break a rule, and few real posts do.
# Insults are the most over-represented, and sexual text is the least.
_PRIOR = {"intolerant": -1, "rude": -1, "threat": -0.5, "self-harm": 0, "sexual": 0, "graphic-media": 0}
_IDENTITY_PENALTY = 0.6  # Subtracted from the actor's `intolerant`, which over-flags talk about identity.
_NEWS_INSULT_WEIGHT = 0.3  # Most such rows call a politician a fool, which the policy barely minds.


def rows_of(recipe: Recipe, data: Path, without: str | None = None) -> list[list[CorpusRow]]:
    """The human-labelled training rows, the generated training rows, and the held-out rows."""
    pool, held_out = split(data)
    human = [row for at, row in enumerate(pool) if at < recipe.rows or row.lang in recipe.whole]
    return [
        [row for row in rows if row.lang != without and (row.lang == "en" or not recipe.english_only)]
        for rows in (human, generate(), held_out)
    ]


def training_keys(data: Path) -> NDArray[np.uint32]:
    """Hashes of the training rows, so that `train risk` never tests the shipped heads on them."""
    learned = (rows for recipe in RECIPES.values() for rows in rows_of(recipe, data)[:2])
    texts = {row.text for rows in learned for row in rows}
    return np.unique(np.array([text_keys(text)[0] for text in texts], np.uint32))


def train(recipe: Recipe, data: Sequence[list[CorpusRow]], cache: Path) -> Head:
    """`data` is what `rows_of` gives."""
    human, generated, held_out = data
    rows = human + generated
    states = cached_states(recipe.encoder, [row.text for row in rows + held_out], cache)
    meta = HeadMeta(
        encoder=recipe.encoder, outputs=recipe.outputs, languages=tuple(sorted({r.lang for r in human}))
    )
    targets = np.array(
        [[_target_and_weight(row, output) for output in meta.outputs] for row in rows], np.float32
    )
    head = fit(meta, states[: len(rows)], targets[..., 0], targets[..., 1])
    _calibrate(head, held_out, states[len(rows) :])
    if not recipe.is_filter:
        head.tensors["out.bias"][LABELS.index("intolerant")] -= _IDENTITY_PENALTY
    return head


def _target_and_weight(row: CorpusRow, output: str) -> tuple[float, float]:
    if output == ENGLISH:
        return row.lang == "en", 0.3
    if output in row.labels:
        return 1, _NEWS_INSULT_WEIGHT if (output, row.source) == ("rude", "civil_comments_spans") else 1
    if output in row.known:
        return 0, 1
    # Nobody annotated this label. Rare ones are nearly always absent. Common ones come with other abuse.
    if output in ("self-harm", "graphic-media"):
        return 0, 0.5
    if output in ("sexual", "threat"):
        return 0, 0.1 if row.labels else 0.3
    return 0, 0 if row.labels else 0.2


def _calibrate(head: Head, held_out: Sequence[CorpusRow], states: Sequence[NDArray[np.float16]]) -> None:
    """Fold Platt scaling on the held-out rows, and then the prior, into the last layers."""
    count = len(LABELS)
    scores = [logsumexp(head.logits(each.astype(np.float32))[:count]) for each in states]
    platt = PlattScaler.fit(scores, [bool(row.labels) for row in held_out])
    for name in ("out.weight", "out.bias", "votes.weight", "votes.bias"):
        head.tensors[name][:count] *= platt.slope
    head.tensors["out.bias"][:count] += platt.offset + np.array([_PRIOR[label] for label in LABELS])
