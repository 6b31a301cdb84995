"""Which labels a set of rows can teach, in words and in frames, and from which of its rows."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from models.heads.head import WEIGHTS, Head
from models.policy import Policy, load_policy
from models.training.adapters.label_fit import ENOUGH
from models.training.adapters.rows import Keys, Labelled, Mask, Split
from streams.events import Post

ENOUGH_TO_TRY = 5
SHIPPED_ROWS = WEIGHTS / "rows.safetensors"  # One key of each row that the shipped heads learned.


class Target(NamedTuple):
    label: str
    frames: bool
    training: Mask
    fresh: Mask
    held_out: Mask


def find_topics(
    rows: Sequence[Labelled], split: Split, heads: Sequence[Head], policy: Policy
) -> tuple[list[Target], list[str]]:
    """Those with enough rows, and a line about each of the others."""
    topics, lacking = [], []
    built_in = load_policy().labels
    pictured = np.array([bool(_kinds(row.post)) for row in rows])
    worded = np.array([bool(row.post.passages()) for row in rows])
    for label, definition in policy.labels.items():
        known = np.array([label in row.truth for row in rows])
        truth = np.array([row.truth.get(label, 0) > 0 for row in rows])
        visible = bool(definition.looks_like) or label not in built_in
        # Where a label can be seen, a post with pictures is taken to have earned it by them.
        media = {False: known & worded & ~(truth & pictured & visible), True: known & pictured & visible}
        for frames, among in media.items():
            if not (among & truth).any():
                continue
            if frames:
                among &= _of_common_kinds(rows, among & split.training, truth)
            learned = _learned(heads, label, frames)
            topic = Target(
                label, frames, among & split.training, split.fresh(learned), among & split.held_out(learned)
            )
            learn, tried = _answers(topic.training & topic.fresh, truth), _answers(topic.held_out, truth)
            if min(learn) >= ENOUGH and min(tried) >= ENOUGH_TO_TRY:
                topics.append(topic)
            else:
                lacking.append(
                    f"{label} in {'frames' if frames else 'words'} has too few rows that are new to the"
                    f" heads: {learn[0]} with it and {learn[1]} without to learn from, where {ENOUGH} of each"
                    f" are needed, and {tried[0]} and {tried[1]} to be tried on, where {ENOUGH_TO_TRY} are."
                    " The two sides must differ in authors and in content"
                )
    return topics, lacking


def _learned(heads: Iterable[Head], label: str, frames: bool) -> Keys:
    found = [np.empty(0, np.uint32)]
    for head in heads:
        if label in head.card.outputs and not frames:
            found.append(safetensors.numpy.load_file(SHIPPED_ROWS)["keys"])
        own = (each for each in head.card.lessons if (each.label, bool(each.media)) == (label, frames))
        found += [np.asarray(head.tensors[each.rows], np.uint32) for each in own]
    return np.concatenate(found)


def _answers(among: Mask, truth: Mask) -> tuple[int, int]:
    return int((among & truth).sum()), int((among & ~truth).sum())


def _kinds(post: Post) -> set[str]:
    return {media.kind for media in post.media if any(frame.embedding for frame in media.frames)}


def _of_common_kinds(rows: Sequence[Labelled], training: Mask, truth: Mask) -> Mask:
    """A few videos among many images are left out, as the lesson will not be for videos."""
    has = {kind: np.array([kind in _kinds(row.post) for row in rows]) for kind in ("image", "video")}
    rare = [among for among in has.values() if min(_answers(among & training, truth)) < ENOUGH]
    return ~rare[0] if len(rare) == 1 else np.full(len(rows), not rare)
