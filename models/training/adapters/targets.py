"""Finds the labels that have enough rows to train an adapter, on text and on frames."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from models.heads.head import WEIGHTS, Head
from models.hub import loading
from models.policy import Policy, added_labels
from models.training.adapters.label_fit import MIN_ROWS
from models.training.adapters.rows import LabelledPost, Mask, Split
from models.training.near_duplicates import SHIPPED_ROWS, Keys
from streams.events import Post

MIN_HELD_OUT = 5


class Target(NamedTuple):
    label: str
    frames: bool
    training: Mask
    unseen: Mask
    held_out: Mask


def find_targets(split: Split, heads: Sequence[Head], policy: Policy) -> tuple[list[Target], list[str]]:
    """The targets with enough rows, and a note about each of the others."""
    targets, notes = [], []
    rows, added = split.rows, added_labels(policy)
    has_frames = np.array([bool(_kinds(row.post)) for row in rows])
    has_text = np.array([bool(row.post.passages()) for row in rows])
    for label, definition in policy.labels.items():
        known = np.array([label in row.truth for row in rows])
        truth = np.array([row.truth.get(label, 0) > 0 for row in rows])
        visual = bool(definition.looks_like) or label in added
        # If a post with pictures has a visual label, the pictures are assumed to be the reason.
        usable = {False: known & has_text & ~(truth & has_frames & visual), True: known & has_frames & visual}
        for frames, among in usable.items():
            if not (among & truth).any():
                continue
            if frames:
                among &= _of_common_kinds(rows, among & split.training, truth)
            trained = _trained_keys(heads, label, frames)
            target = Target(
                label, frames, among & split.training, split.unseen(trained), among & split.held_out(trained)
            )
            learn = _class_counts(target.training & target.unseen, truth)
            tried = _class_counts(target.held_out, truth)
            if min(learn) >= MIN_ROWS and min(tried) >= MIN_HELD_OUT:
                targets.append(target)
            else:
                notes.append(
                    f"{label} in {'frames' if frames else 'words'} has too few rows that are new to the"
                    f" heads: {learn[0]} with it and {learn[1]} without to learn from, where {MIN_ROWS} of"
                    f" each are needed, and {tried[0]} and {tried[1]} to be tried on, where {MIN_HELD_OUT}"
                    " are. The two sides must differ in authors and in content"
                )
    return targets, notes


def _trained_keys(heads: Iterable[Head], label: str, frames: bool) -> Keys:
    found = [np.empty(0, np.uint32)]
    for head in heads:
        if label in head.meta.outputs and not frames:
            with loading(str(WEIGHTS)):
                found.append(safetensors.numpy.load_file(SHIPPED_ROWS)["keys"])
        own = (each for each in head.meta.adapters if (each.label, bool(each.media)) == (label, frames))
        found += [np.asarray(head.tensors[each.row_hashes], np.uint32) for each in own]
    return np.concatenate(found)


def _class_counts(among: Mask, truth: Mask) -> tuple[int, int]:
    return int((among & truth).sum()), int((among & ~truth).sum())


def _kinds(post: Post) -> set[str]:
    return {media.kind for media in post.media if any(frame.embedding for frame in media.frames)}


def _of_common_kinds(rows: Sequence[LabelledPost], training: Mask, truth: Mask) -> Mask:
    """A few videos among many images are left out, because the adapter will not apply to videos."""
    has = {kind: np.array([kind in _kinds(row.post) for row in rows]) for kind in ("image", "video")}
    rare = [among for among in has.values() if min(_class_counts(among & training, truth)) < MIN_ROWS]
    return ~rare[0] if len(rare) == 1 else np.full(len(rows), not rare)
