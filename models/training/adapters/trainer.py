"""From labelled posts to new heads: fits every adapter that the rows allow, and tests each one."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from models.heads.adapter import AdapterMeta, LinearAdapter
from models.heads.features import Segment, featurize
from models.heads.head import Head
from models.heads.scorer import Scorer
from models.policy import Policy
from models.text.language import post_languages
from models.training.adapters.flag_rate import check_flag_rate
from models.training.adapters.holdout import HoldoutResult, check_adapter
from models.training.adapters.label_fit import FitRow, LabelFit
from models.training.adapters.probe import FOLDS
from models.training.adapters.rows import LabelledPost, Mask, Split
from models.training.adapters.targets import Target, find_targets
from models.training.text.corpus import CorpusRow
from models.training.text.generate import generate
from models.training.text.written import written_posts
from streams.errors import Misconfigured
from streams.events import Post, digest

MAX_ADAPTERS = 300  # For each head. Each one adds a little to the time that every window takes.
MIN_TRAFFIC = 300  # Fewer posts could hide a large rise in the flag rate, so invented ones are checked too.
BATCH = 400  # Posts. The encoder batches only windows of equal length, so it needs many at once.


class TrainingResult(NamedTuple):
    heads: dict[str, Head]  # With the adapters that passed or, if none did, with all of them.
    holdout: list[HoldoutResult]
    passed: bool
    notes: list[str]


def built_in_sentences() -> list[LabelledPost]:
    """One sentence from each of the templates that the shipped heads were trained on."""
    return [_labelled(row) for row in {row.id: row for row in generate()}.values()]


def ordinary_posts(like: Sequence[LabelledPost]) -> list[LabelledPost]:
    """Harmless invented posts, if possible in the languages of these rows."""
    languages = {language for row in like for language in post_languages(row.post)}
    harmless = [row for row in written_posts() if not row.labels]
    fitting = [row for row in harmless if row.lang in languages] or harmless
    drawn = random.Random(0).sample(fitting, min(len(fitting), 4 * MIN_TRAFFIC))
    # Invented posts are half as long as real ones, and a short post is seldom flagged by mistake.
    return list(map(_labelled, sorted(drawn, key=lambda row: len(row.text))[-MIN_TRAFFIC:]))


def _labelled(row: CorpusRow) -> LabelledPost:
    post = Post(uri="", cid="", did="", rev="", seen_at=0, text=row.text, langs=(row.lang,))
    return LabelledPost(post, {label: float(label in row.labels) for label in row.known})


@dataclass(frozen=True)
class HeadTrainer:
    heads: Mapping[str, Head]
    policy: Policy
    goals: Mapping[str, float]  # By the role of each head to train: the filter's recall or actor's precision.
    progress: Callable[[str], None]
    traffic: Sequence[Post] = ()  # The operator's recent posts.
    extra_flags: float = 0  # The share of them that the actor may newly flag.

    def train(self, rows: Sequence[LabelledPost]) -> TrainingResult:
        """Raises `Misconfigured`, before any long work, if no label has enough rows."""
        if any(len(head.adapters) >= MAX_ADAPTERS for head in self.heads.values()):
            raise Misconfigured("the heads are full; run `skysieve heads rollback --all`, and train again")
        split = Split(rows)
        targets, notes = find_targets(split, [self.heads[role] for role in self.goals], self.policy)
        if not targets:
            raise Misconfigured(notes[0] if notes else "no row has any of the policy's labels")
        hashes: Any = split.training_keys()
        tensor = f"rows.{digest(hashes.tobytes())}"
        fitted = {role: list(self._fit(role, split, targets, tensor)) for role in self.goals}
        # A post that the rows say has a label is rightly flagged, so it does not count.
        positives = {row.post.words() for row in rows if any(row.truth.values())}
        recent = [LabelledPost(post, {}) for post in self.traffic if post.words() not in positives]
        # The two are checked apart, so that invented posts do not dilute a rise among real ones.
        samples = filter(None, [ordinary_posts(rows) if len(recent) < MIN_TRAFFIC else [], recent])
        for posts, role in product(samples, fitted.keys() - {"filter"}):
            self.progress(f"actor: reading {len(posts):,} ordinary posts")
            traffic = list(map(FitRow, posts, self._featurize(role, posts, ensemble=True)))
            fitted[role] = list(
                check_flag_rate(self.heads[role], fitted[role], traffic, self.policy.labels, self.extra_flags)
            )
        results = [result for own in fitted.values() for _, result in own]
        passed = any(not result.failure for result in results)
        heads = dict(self.heads)
        for role, own in fitted.items():
            if adapters := [adapter for adapter, result in own if not (passed and result.failure)]:
                head = heads[role].with_adapters(adapters)
                meta = replace(head.meta, policy=self.policy.version, labels=tuple(self.policy.labels))
                heads[role] = Head(meta, head.tensors | {tensor: hashes})
        return TrainingResult(heads, results, passed, notes)

    def _fit(
        self, role: str, split: Split, targets: Sequence[Target], row_hashes: str
    ) -> Iterator[tuple[LinearAdapter, HoldoutResult]]:
        head, goal, rows = self.heads[role], self.goals[role], split.rows
        name = "filter" if role == "filter" else "actor"
        text_labels = {target.label for target in targets if not target.frames}
        used = np.flatnonzero(np.any([each.training | each.held_out for each in targets], axis=0)).tolist()
        # The English head is slow, and it does not affect a label that is not among its outputs.
        ensemble = not text_labels.isdisjoint(head.meta.outputs)
        segments: dict[int, list[Segment]] = {}
        for at, own in zip(used, self._featurize(role, [rows[at] for at in used], ensemble), strict=True):
            segments[at] = own
            self.progress(f"{name}: {len(segments):,} of {len(used):,} rows read")
        sentences = built_in_sentences() if text_labels else []
        built_in = list(map(FitRow, sentences, self._featurize(role, sentences, ensemble=False)))
        replay_set, not_replayed = [row for at, row in enumerate(built_in) if at % 3], built_in[::3]

        def select(target: Target, among: Mask) -> list[FitRow]:
            folds = np.where(target.unseen, (split.clusters % FOLDS).astype(int), -1)
            return [
                FitRow(rows[at], [s for s in segments[at] if bool(s.media) == target.frames], folds[at])
                for at in np.flatnonzero(among).tolist()
            ]

        for target in targets:
            self.progress(f"{name}: learning {target.label}")
            fit = LabelFit(head, role == "filter", target.label, select(target, target.training), goal)
            meta = AdapterMeta(
                label=fit.label, policy=self.policy.version, row_hashes=row_hashes, threshold=0
            )
            adapter, z = fit.fit(replay_set, meta)
            yield adapter, check_adapter(fit, adapter, z, select(target, target.held_out), not_replayed)

    def _featurize(self, role: str, rows: Sequence[LabelledPost], ensemble: bool) -> Iterator[list[Segment]]:
        """Each row's text segments, followed by its frame segments."""
        score = self.heads[role].score_windows
        if role != "filter":
            score = partial(Scorer(self.heads).score_windows, ensemble=ensemble)
        for start in range(0, len(rows), BATCH):
            posts = [row.post for row in rows[start : start + BATCH]]
            for windows, frames, _ in featurize(posts, score, fuse=role == "filter"):
                yield windows + [segment for own in frames for segment in own]
