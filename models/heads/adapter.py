"""What `train risk` adds to a head: one label's linear correction, and the posts that it is for."""

import zlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from models.text.encoder import Floats

SPELLINGS = 4096  # The last features of a window.


class AdapterMeta(msgspec.Struct, frozen=True, kw_only=True):
    """What one lesson learned."""

    label: str
    policy: str  # The version that it was trained under.
    rows: str  # The head's tensor of hashes of the rows that it learned.
    threshold: float  # The probability over which the filter passes on, or the actor labels.
    apart_from: tuple[str, ...] = ()  # Languages that the head knew, and that none of its rows declared.
    languages: tuple[str, ...] = ()  # Those with enough rows for the filter to approve,
    scripts: tuple[str, ...] = ()  # and likewise scripts.
    media: tuple[str, ...] = ()  # A lesson with any reads frames, not words,
    frames: str = ""  # and only those of this embedder.


class LinearAdapter(NamedTuple):
    """Each row of `weights` reads the features, then the log-odds so far, then a constant."""

    subject: AdapterMeta
    weights: Floats  # A gate, positive for what is like the rows that it learned; and the new log-odds.


class Score(NamedTuple):
    logit: float
    lesson: AdapterMeta | None = None  # The last one that had a say.


def revise(
    lessons: Iterable[LinearAdapter], features: Floats, scores: Mapping[str, Score]
) -> dict[str, Score]:
    """Apply the lessons in turn. What is unlike a lesson's rows keeps its score to the last digit."""
    revised = dict(scores)
    for subject, weights in lessons:
        so_far = revised.get(subject.label, Score(0)).logit
        gate, logit = np.einsum("oi,i->o", weights, np.append(features, np.array([so_far, 1], np.float32)))
        if gate > 0:
            revised[subject.label] = Score(float(logit), subject)
    return revised


def highest(scores: Iterable[Mapping[str, Score]]) -> dict[str, Score]:
    """Each label's highest score, among windows or frames."""
    best: dict[str, Score] = {}
    for each in scores:
        best |= {
            label: own for label, own in each.items() if label not in best or own.logit > best[label].logit
        }
    return best


def word_features(states: Floats, text: str) -> Floats:
    """A window's mean and peak states, and its spelling, which finds words that the encoder never met."""
    raw = f" {text} ".encode()
    # Four Latin letters say about as much as three Cyrillic or two Chinese ones.
    runs = (raw[at : at + (4 if byte < 0x80 else 6)] for at, byte in enumerate(raw) if byte >> 6 != 2)
    spelling = np.zeros(SPELLINGS, np.float32)
    spelling[[zlib.crc32(run) % SPELLINGS for run in runs]] = 1
    return np.concatenate([states.mean(axis=0), states.max(axis=0), spelling * (2 / spelling.sum() ** 0.5)])


def frame_features(*embeddings: bytes) -> Floats:
    return np.frombuffer(b"".join(embeddings), np.float16).astype(np.float32)
