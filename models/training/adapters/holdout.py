"""Tries a lesson against the head without it, on rows that neither has learned from."""

from collections.abc import Sequence

import msgspec
import numpy as np
from scipy.special import expit

from models.heads.adapter import LinearAdapter, Score
from models.heads.head import Head
from models.heads.risk import ESCALATE
from models.judges.classifier import REVIEW, VIOLATION
from models.training.adapters import measures
from models.training.adapters.label_fit import FitRow, LabelFit, OperatingPoint, with_lessons
from models.training.adapters.probe import Reals
from models.training.adapters.rows import Mask

# Standard errors over chance. Shuffled labels clear both less than once in 10,000 tries.
_IN_TRAINING, _HELD_OUT = 3, 2
_FORGETTING = 0.05  # The share of the built-in sentences that may newly be judged wrongly.


class Figures(msgspec.Struct, frozen=True):
    """At the threshold for passing on, or for a violation."""

    auroc: float
    recall: float | None
    precision: float | None
    share: float | None  # Of all posts.


class HoldoutResult(msgspec.Struct, frozen=True, kw_only=True):
    head: str
    label: str
    medium: str
    trained_on: int
    tried_on: int
    positives: int
    current: Figures
    new: Figures
    threshold: float
    failure: str | None


def try_lesson(
    course: LabelFit,
    lesson: LinearAdapter,
    lead: float,
    aim: OperatingPoint,
    held_out: Sequence[FitRow],
    sentences: Sequence[FitRow],
) -> HoldoutResult:
    """`lead` is over chance, in training. `sentences` are built-in ones that were not rehearsed."""
    taught, targets = with_lessons(course.head, [lesson]), course.targets(held_out)
    weights = np.array([row.labelled.weight for row in held_out])
    current, new = (_judged(course, head, held_out) for head in (course.head, taught))

    def figures(logits: Reals, over: Mask) -> Figures:
        return Figures(
            measures.auroc(targets > 0, logits, weights),
            measures.share(over, targets > 0, weights),
            measures.share(targets, over, weights),
            measures.share(over, weights > 0, weights),
        )

    before, after = figures(*current), figures(*new)
    failure = None
    if lead < _IN_TRAINING or measures.over_chance(targets > 0, new[0]) < _HELD_OUT:
        failure = "no better than chance"
    elif after.auroc < before.auroc:
        failure = "worse than the current head"
    elif course.filters and _falls_short(after.recall, before.recall, aim.recall, (targets > 0).sum()):
        failure = "passes on fewer than the current head"
    elif not course.filters and _falls_short(after.precision, before.precision, aim.precision, new[1].sum()):
        failure = "labels wrongly more often than the current head"
    elif not lesson.subject.media and _forgets(course, taught, sentences):
        failure = "misjudges built-in examples"
    return HoldoutResult(
        head="filter" if course.filters else "actor",
        label=course.label,
        medium="frames" if held_out[0].parts[0].media else "words",
        trained_on=len(course.rows),
        tried_on=len(held_out),
        positives=int((targets > 0).sum()),
        current=before,
        new=after,
        threshold=round(lesson.subject.threshold, 4),
        failure=failure,
    )


def _falls_short(new: float | None, current: float | None, aim: float, among: int) -> bool:
    """Whether a share is below both the current one and the aim, by more than chance."""
    goal = aim if current is None else min(current, aim)
    return new is not None and new < goal - _HELD_OUT * (goal * (1 - goal) / among) ** 0.5 - 1 / among


def _judged(
    course: LabelFit, head: Head, rows: Sequence[FitRow], least: float | None = None
) -> tuple[Reals, Mask]:
    """Each row's log-odds, and whether they are over its threshold, or over `least`."""
    best = [_best(course.label, head, row) for row in rows]
    logits = np.array([score.logit for score in best])
    default = ESCALATE if course.filters else VIOLATION
    thresholds = [least or (score.lesson.threshold if score.lesson else default) for score in best]
    return logits, expit(logits) > np.array(thresholds)


def _best(label: str, head: Head, row: FitRow) -> Score:
    scored = [part.scored(head, row.labelled.post) for part in row.parts]
    # Frames without a lesson rank by screening, under every threshold. Words without one all tie.
    likeness = [
        frame.resembles.get(label, 0) for part in row.parts if part.media for frame in part.media.frames
    ]
    unscored = Score(max(likeness, default=0) - 30)
    return max((own[label] for own in scored if label in own), key=lambda each: each.logit, default=unscored)


def _forgets(course: LabelFit, taught: Head, sentences: Sequence[FitRow]) -> bool:
    """Whether the filter now approves, or the actor now misses or flags, what it used to get right."""
    if not (rows := [row for row in sentences if course.label in row.labelled.truth]):
        return False
    truth = course.targets(rows) > 0
    harmless = np.array([not any(row.labelled.truth.values()) for row in rows])
    least = None if course.filters else REVIEW
    before, after = (_judged(course, head, rows, least)[1] * 1 for head in (course.head, taught))
    changes = [(before - after)[truth], *([] if course.filters else [(after - before)[harmless]])]
    return any(each.sum() > max(1, _FORGETTING * len(each)) for each in changes)
