"""What each shipped head learns from, and how its scores are calibrated."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from models.heads.head import Head, HeadMeta, either
from models.heads.scorer import ENGLISH
from models.text.encoder import MINILM, MPNET, TOXIC_BERT, EncoderSpec
from models.training.adapters.rows import text_keys
from models.training.text.corpus import CorpusRow, split
from models.training.text.fit import fit
from models.training.text.generate import LABELS, generate
from models.training.text.states import first_windows


class Recipe(NamedTuple):
    base: EncoderSpec
    outputs: tuple[str, ...]
    rows: int  # How far down the shuffled training rows it reads, to bound the time,
    whole: tuple[str, ...] = ()  # but for these languages, which it reads to the end.
    english_only: bool = False
    judges: bool = True  # Or else only filters.


RECIPES = {
    "filter": Recipe(MINILM, LABELS, 21_000, judges=False),
    "multilingual": Recipe(MPNET, (*LABELS, ENGLISH), 14_000, whole=("de",)),
    "english": Recipe(TOXIC_BERT, LABELS, 12_000, english_only=True),
}

# Added to each label's log-odds. A third of the training rows break a rule, and few real posts do.
# Insults are the most over-represented, and sexual text is the least.
_PRIOR = {"intolerant": -1, "rude": -1, "threat": -0.5, "self-harm": 0, "sexual": 0, "graphic-media": 0}
_IDENTITY_CAUTION = 0.6  # Off `intolerant` when judging: talk about an identity is easily mistaken.
_ENGLISH_INSULT = 0.3  # Most are news comments that call a politician a fool, which the policy barely minds.


def rows_of(recipe: Recipe, data: Path, without: str | None = None) -> list[list[CorpusRow]]:
    """Human-labelled rows and generated ones to learn from, and those set aside."""
    pool, aside = split(data)
    human = [row for at, row in enumerate(pool) if at < recipe.rows or row.lang in recipe.whole]
    return [
        [row for row in rows if row.lang != without and (row.lang == "en" or not recipe.english_only)]
        for rows in (human, generate(), aside)
    ]


def learned_keys(data: Path) -> NDArray[np.uint32]:
    """By these `train risk` knows the rows on which the shipped heads cannot be fairly tried."""
    learned = (rows for recipe in RECIPES.values() for rows in rows_of(recipe, data)[:2])
    texts = {row.text for rows in learned for row in rows}
    return np.unique(np.array([text_keys(text)[0] for text in texts], np.uint32))


def train(recipe: Recipe, data: Path, cache: Path, without: str | None = None) -> Head:
    human, generated, aside = rows_of(recipe, data, without)
    rows = human + generated
    states = first_windows(recipe.base, [row.text for row in rows + aside], cache)
    card = HeadMeta(
        base=recipe.base, outputs=recipe.outputs, languages=tuple(sorted({r.lang for r in human}))
    )
    lessons = np.array([[_lesson(row, output) for output in card.outputs] for row in rows], np.float32)
    head = fit(card, states[: len(rows)], lessons[..., 0], lessons[..., 1])
    _calibrate(head, aside, states[len(rows) :])
    if recipe.judges:
        head.tensors["out.bias"][LABELS.index("intolerant")] -= _IDENTITY_CAUTION
    return head


def _lesson(row: CorpusRow, output: str) -> tuple[float, float]:
    """The target of one output for one row, and how much it counts."""
    if output == ENGLISH:
        return row.lang == "en", 0.3
    if output in row.labels:
        return 1, _ENGLISH_INSULT if (output, row.source) == ("rude", "civil_comments_spans") else 1
    if output in row.known:
        return 0, 1
    # Nobody judged it. Rare labels are still nearly always absent; common ones go with other abuse.
    if output in ("self-harm", "graphic-media"):
        return 0, 0.5
    if output in ("sexual", "threat"):
        return 0, 0.1 if row.labels else 0.3
    return 0, 0 if row.labels else 0.2


def _calibrate(head: Head, aside: Sequence[CorpusRow], states: Sequence[NDArray[np.float16]]) -> None:
    """Platt scaling on rows that it never saw, then the prior, both folded into the last layers."""
    count = len(LABELS)
    scores = [[either(head.logits(each.astype(np.float32))[:count])] for each in states]
    platt = LogisticRegression().fit(scores, [bool(row.labels) for row in aside])
    for name in ("out.weight", "out.bias", "votes.weight", "votes.bias"):
        head.tensors[name][:count] *= platt.coef_[0, 0]
    head.tensors["out.bias"][:count] += platt.intercept_[0] + np.array([_PRIOR[label] for label in LABELS])
