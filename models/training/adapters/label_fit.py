"""Fits one adapter: for one label and one head, on text or on frames."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.special import expit

from models.heads.adapter import AdapterMeta, LinearAdapter, Score
from models.heads.features import CHAR_NGRAMS, Segment
from models.heads.head import Head
from models.text.language import non_latin_scripts, post_languages
from models.training.adapters import measures, probe
from models.training.adapters.probe import Problem, Reals
from models.training.adapters.rows import LabelledPost

MIN_ROWS = 15  # The positives, and as many negatives, needed to learn a label, language or kind of media.
_GATE_MISS_RATE = 0.02  # The largest share of posts like its training rows that a gate may reject.


class FitRow(NamedTuple):
    """A labelled post with either its text segments or its frame segments."""

    labelled: LabelledPost
    segments: list[Segment]
    fold: int = -1  # A row in no fold is always trained on.

    def scores(self, head: Head, label: str) -> list[Score | None]:
        languages = post_languages(self.labelled.post)
        return [head.adapt(segment, languages).get(label) for segment in self.segments]


@dataclass(frozen=True)
class LabelFit:
    head: Head
    is_filter: bool  # Otherwise the head is the actor's.
    label: str
    rows: Sequence[FitRow]
    goal: float  # The filter's recall, or the precision of the actor's violations.

    def targets(self, rows: Sequence[FitRow]) -> Reals:
        """The filter must escalate whatever the actor would suspect, so its soft targets are rounded up."""
        truth = np.array([row.labelled.truth[self.label] for row in rows], float)
        return np.ceil(truth) if self.is_filter else truth

    def fit(self, replay_set: Sequence[FitRow], meta: AdapterMeta) -> tuple[LinearAdapter, float]:
        """The adapter, and the z-score of its cross-validated AUROC.

        `replay_set` holds built-in sentences, which keep a text adapter from undoing what the head knew.
        """
        if media := self.rows[0].segments[0].media:
            kinds = self._common(
                {each.media.kind for each in row.segments if each.media} for row in self.rows
            )
            meta, replay_set = replace(meta, media=kinds, frame_embedder=media.models["frames"]), []
        else:
            meta = self._with_languages(meta)
        problem = self._problem(replay_set)
        weights, logits = probe.fit(problem)
        targets, counts = problem.targets[problem.folds >= 0], problem.weights[problem.folds >= 0]
        choose_threshold = measures.for_recall if self.is_filter else measures.for_precision
        threshold = choose_threshold(expit(logits), targets, counts, self.goal)
        # Without an earlier score to fall back on, the gate is always open.
        gated = not media and self.label in self.head.labels
        gate = self._gate(replay_set, meta) if gated else np.append(np.zeros(len(weights) - 1), 1)
        adapter = LinearAdapter(replace(meta, threshold=threshold), np.array([gate, weights], np.float32))
        return adapter, measures.auroc_z(targets > 0, logits)

    def _problem(self, replay_set: Sequence[FitRow]) -> Problem:
        """The replay set's targets are the head's current scores or, for a new label, zero."""
        rows = [*self.rows, *replay_set]
        current = [[each.logit if each else 0 for each in row.scores(self.head, self.label)] for row in rows]
        known = self.label in self.head.labels
        replay_targets = [expit(max(own)) * known for own in current[len(self.rows) :]]
        # An abusive sentence may deserve a new label too, so it is only a weak negative.
        replay_weights = [1 if known or not any(row.labelled.truth.values()) else 0.05 for row in replay_set]
        return Problem(
            features=np.array([segment.features for row in rows for segment in row.segments]),
            current=np.concatenate(current, dtype=float),
            sizes=np.array([len(own) for own in current]),
            targets=np.array([*self.targets(self.rows), *replay_targets]),
            weights=np.append([row.labelled.weight for row in self.rows], replay_weights),
            folds=np.array([row.fold for row in rows]),
            char_ngrams=0 if rows[0].segments[0].media else CHAR_NGRAMS,
        )

    def _gate(self, replay_set: Sequence[FitRow], meta: AdapterMeta) -> Reals:
        """Separates the training rows from the replay set, leaving out its sentences in their languages."""
        trained = set(meta.languages) - {"en"}
        inside = [(segment.features, max(row.fold, 0)) for row in self.rows for segment in row.segments]
        outside = [
            (row.segments[0].features, at % probe.FOLDS)
            for at, row in enumerate(replay_set)
            if not post_languages(row.labelled.post) & trained
        ]
        features, folds = map(np.array, zip(*inside, *outside, strict=True))
        own = np.arange(len(folds)) < len(inside)
        balance = np.where(own, 1, len(inside) / len(outside))
        problem = Problem(
            features, np.zeros(len(own)), np.ones(len(own), int), own.astype(float), balance, folds
        )
        weights, logits = probe.fit(problem, penalties=[1])
        weights[-2] = 0  # The gate ignores the current logit.
        weights[-1] -= min(0, np.quantile(logits[own], _GATE_MISS_RATE))
        return weights

    def _with_languages(self, meta: AdapterMeta) -> AdapterMeta:
        posts = [row.labelled.post for row in self.rows]
        languages = self._common(map(post_languages, posts))
        known = {name for each in self.head.text_adapters(self.label) for name in each.languages}
        if self.label in self.head.meta.outputs:
            known |= {*self.head.meta.languages}
        return replace(
            meta,
            excluded_languages=tuple(sorted(known - {*languages})) if languages else (),
            languages=languages,
            scripts=self._common(map(non_latin_scripts, posts)),
        )

    def _common(self, values: Iterable[Iterable[str]]) -> tuple[str, ...]:
        """Given each row's values, those that occur in enough positive rows and enough negative rows."""
        positive = (self.targets(self.rows) > 0).tolist()
        counts = Counter((name, truth) for own, truth in zip(values, positive, strict=True) for name in own)
        common = {name for name, _ in counts if min(counts[name, True], counts[name, False]) >= MIN_ROWS}
        return tuple(sorted(common))
