"""Fits one lesson: one label, in words or in frames, for one head."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.special import expit

from models.heads.adapter import SPELLINGS, AdapterMeta, LinearAdapter, Score
from models.heads.head import Head
from models.text.language import other_scripts, post_languages
from models.text.normalise import normalise
from models.training.adapters import measures, probe
from models.training.adapters.features import Segment
from models.training.adapters.probe import Problem, Reals
from models.training.adapters.rows import Labelled

ENOUGH = 15  # Rows with a label, and as many without, to learn it, or a language or a kind of media.
_LEFT_OUT = 0.02  # The most that a gate shuts out of posts like its own rows.


class FitRow(NamedTuple):
    """A labelled post, with its parts in one medium."""

    labelled: Labelled
    parts: list[Segment]
    fold: int = -1

    def scores(self, head: Head, label: str) -> list[Score]:
        return [part.scored(head, self.labelled.post).get(label, Score(0)) for part in self.parts]


@dataclass(frozen=True)
class OperatingPoint:
    recall: float = 0.95  # Of the filter.
    precision: float = 0.9  # Of the actor's violations.


@dataclass(frozen=True)
class LabelFit:
    head: Head
    filters: bool  # Or else judges.
    label: str
    rows: Sequence[FitRow]

    def targets(self, rows: Sequence[FitRow]) -> Reals:
        """The filter must pass on all that the actor would so much as suspect."""
        truth = np.array([row.labelled.truth[self.label] for row in rows], float)
        return np.ceil(truth) if self.filters else truth

    def teach(
        self, rehearsal: Sequence[FitRow], aim: OperatingPoint, subject: AdapterMeta
    ) -> tuple[LinearAdapter, float]:
        """The lesson, and by how many standard errors it beat chance across the folds."""
        media = [part.media for row in self.rows for part in row.parts if part.media]
        if media:
            kinds = self._common({part.media.kind for part in row.parts if part.media} for row in self.rows)
            subject, rehearsal = replace(subject, media=kinds, frames=media[0].models["frames"]), []
        else:
            subject = self._with_languages(subject)
        problem = self._problem(rehearsal)
        weights, logits = probe.fit(problem)
        targets, counts = problem.targets[problem.folds >= 0], problem.weights[problem.folds >= 0]
        if self.filters:
            threshold = measures.for_recall(expit(logits), targets, counts, aim.recall)
        else:
            threshold = measures.for_precision(expit(logits), targets, counts, aim.precision)
        # A label's first lesson has no earlier score to leave other posts to.
        gated = not media and self.label in self.head.labels
        gate = self._gate(rehearsal, subject) if gated else np.append(np.zeros(len(weights) - 1), 1)
        lesson = LinearAdapter(replace(subject, threshold=threshold), np.array([gate, weights], np.float32))
        return lesson, measures.over_chance(targets > 0, logits)

    def _problem(self, rehearsal: Sequence[FitRow]) -> Problem:
        """Rehearsed sentences keep their scores. For a new label they are examples of its absence."""
        rows = [*self.rows, *rehearsal]
        so_far = [[score.logit for score in row.scores(self.head, self.label)] for row in rows]
        known = self.label in self.head.labels
        kept = [expit(max(own)) * known for own in so_far[len(self.rows) :]]
        # An abusive one may well earn the new label too.
        sure = [1 if known or not any(row.labelled.truth.values()) else 0.05 for row in rehearsal]
        return Problem(
            features=np.array([part.features for row in rows for part in row.parts]),
            so_far=np.concatenate(so_far, dtype=float),
            sizes=np.array([len(own) for own in so_far]),
            targets=np.array([*self.targets(self.rows), *kept]),
            weights=np.append([row.labelled.weight for row in self.rows], sure),
            folds=np.array([row.fold for row in rows]),
            spellings=0 if rows[0].parts[0].media else SPELLINGS,
        )

    def _gate(self, rehearsal: Sequence[FitRow], subject: AdapterMeta) -> Reals:
        """Tells the rows from the rehearsed sentences, but for those in a language that is being taught."""
        taught = set(subject.languages) - {"en"}
        inside = [(part.features, max(row.fold, 0)) for row in self.rows for part in row.parts]
        outside = [
            (row.parts[0].features, at % probe.FOLDS)
            for at, row in enumerate(rehearsal)
            if not post_languages(row.labelled.post) & taught
        ]
        features, folds = map(np.array, zip(*inside, *outside, strict=True))
        own = np.arange(len(folds)) < len(inside)
        balance = np.where(own, 1, len(inside) / len(outside))
        problem = Problem(
            features, np.zeros(len(own)), np.ones(len(own), int), own.astype(np.float64), balance, folds
        )
        weights, logits = probe.fit(problem, penalties=[1])
        weights[-2] = 0
        weights[-1] -= min(0, np.quantile(logits[own], _LEFT_OUT))
        return weights

    def _with_languages(self, subject: AdapterMeta) -> AdapterMeta:
        posts = [row.labelled.post for row in self.rows]
        declared = [post_languages(post) for post in posts]
        languages = self._common(declared)
        earlier = [each.subject for each in self.head.word_lessons if each.subject.label == self.label]
        known = {name for each in earlier for name in each.languages}
        if self.label in self.head.card.outputs:
            known |= {*self.head.card.languages}
        texts = ([normalise(passage.text) for passage in post.passages()] for post in posts)
        return replace(
            subject,
            apart_from=tuple(sorted(known - {*languages})) if languages else (),
            languages=languages,
            scripts=self._common(map(other_scripts, texts)),
        )

    def _common(self, traits: Iterable[Iterable[str]]) -> tuple[str, ...]:
        """Those of the rows' traits that enough rows of each answer have."""
        answers = (self.targets(self.rows) > 0).tolist()
        counts = Counter((name, answer) for own, answer in zip(traits, answers, strict=True) for name in own)
        return tuple(
            sorted({name for name, _ in counts if min(counts[name, True], counts[name, False]) >= ENOUGH})
        )


def with_lessons(head: Head, lessons: Sequence[LinearAdapter]) -> Head:
    first = len(head.lessons)
    tensors = {f"lesson.{at}": lesson.weights for at, lesson in enumerate(lessons, first)}
    subjects = (*head.card.lessons, *(lesson.subject for lesson in lessons))
    return Head(replace(head.card, lessons=subjects), head.tensors | tensors)
