"""Linear adapters: the per-label corrections that `train risk` adds to a head."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from models.text.encoder import Floats


class AdapterMeta(msgspec.Struct, frozen=True, kw_only=True):
    """What an adapter was trained on, and so which posts it applies to. Head files store it."""

    label: str
    policy: str  # The policy version that it was trained under.
    row_hashes: str = msgspec.field(name="rows")  # Names the head's tensor of hashes of the training rows.
    threshold: float  # The probability above which the filter escalates, or the actor labels.
    # Languages that the head already knew and that the training rows lacked. Their scores do not change.
    excluded_languages: tuple[str, ...] = msgspec.field(name="apart_from", default=())
    languages: tuple[str, ...] = ()  # Languages with enough training rows for the filter to approve.
    scripts: tuple[str, ...] = ()  # Scripts with enough training rows for the filter to approve.
    media: tuple[str, ...] = ()  # The kinds of media whose frames it scores. Empty for a text adapter.
    frame_embedder: str = msgspec.field(name="frames", default="")  # The one that it was trained on.


class LinearAdapter(NamedTuple):
    """Two linear functions of a segment's features, its current logit and a constant 1.

    Row 0 of `weights` is a gate, which is positive for inputs like the training rows. Row 1 is the new logit.
    """

    meta: AdapterMeta
    weights: Floats


class Score(NamedTuple):
    logit: float
    adapter: AdapterMeta | None = None  # The last adapter that changed the logit.


def max_scores(scores: Iterable[Mapping[str, Score]]) -> dict[str, Score]:
    """Each label's highest score over several windows or frames."""
    best: dict[str, Score] = {}
    for each in scores:
        for label, score in each.items():
            if label not in best or score.logit > best[label].logit:
                best[label] = score
    return best
