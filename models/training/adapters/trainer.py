"""From labelled posts to new heads: every lesson that the rows allow is fitted, and then tried."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from models.heads.adapter import AdapterMeta, LinearAdapter
from models.heads.head import Head
from models.policy import Policy
from models.training.adapters.features import Segment, read_parts
from models.training.adapters.holdout import HoldoutResult, try_lesson
from models.training.adapters.label_fit import FitRow, LabelFit, OperatingPoint, with_lessons
from models.training.adapters.probe import FOLDS
from models.training.adapters.rows import Labelled, Mask, Split
from models.training.adapters.targets import Target, find_topics
from models.training.text.generate import generate
from streams.errors import Misconfigured
from streams.events import Post, digest

MAX_LESSONS = 300  # To a head. Every window pays a little for each.


class TrainingResult(NamedTuple):
    heads: dict[str, Head]  # With the lessons that passed or, if none did, with all.
    trials: list[HoldoutResult]
    passed: bool
    notes: list[str]


@dataclass(frozen=True)
class HeadTrainer:
    heads: Mapping[str, Head]
    policy: Policy
    aim: OperatingPoint = OperatingPoint()  # noqa: RUF009
    progress: Callable[[str], None] = lambda line: None

    def teach(
        self, rows: Sequence[Labelled], roles: Sequence[str] = ("filter", "multilingual")
    ) -> TrainingResult:
        """Raises `Misconfigured`, before any long work, if the rows can teach nothing."""
        if any(len(head.lessons) >= MAX_LESSONS for head in self.heads.values()):
            raise Misconfigured("the heads are full; run `skysieve heads rollback --all`, and train again")
        split = Split(rows)
        topics, notes = find_topics(rows, split, [self.heads[role] for role in roles], self.policy)
        if not topics:
            raise Misconfigured(notes[0] if notes else "no row has any of the policy's labels")
        keys = split.learned()
        name = f"rows.{digest(keys.tobytes())}"
        learned: dict[str, Any] = {name: keys}
        results = {role: list(self._teach(role, rows, split, topics, name)) for role in roles}
        trials = [trial for own in results.values() for _, trial in own]
        passed = any(not trial.failure for trial in trials)
        heads = dict(self.heads)
        for role, own in results.items():
            if lessons := [lesson for lesson, trial in own if not (passed and trial.failure)]:
                head = with_lessons(heads[role], lessons)
                card = replace(head.card, policy=self.policy.version, labels=tuple(self.policy.labels))
                heads[role] = Head(card, head.tensors | learned)
        return TrainingResult(heads, trials, passed, notes)

    def _teach(
        self, role: str, rows: Sequence[Labelled], split: Split, topics: Sequence[Target], keys: str
    ) -> Iterator[tuple[LinearAdapter, HoldoutResult]]:
        head, name = self.heads[role], "filter" if role == "filter" else "actor"
        in_words = {topic.label for topic in topics if not topic.frames}
        used = np.flatnonzero(np.any([topic.training | topic.held_out for topic in topics], axis=0)).tolist()
        # The English head is slow, and has no say in a label that it never learned.
        second_opinion = not in_words.isdisjoint(head.card.outputs)
        parts: dict[int, list[Segment]] = {}
        for at, own in zip(
            used, read_parts(role, self.heads, [rows[at].post for at in used], second_opinion), strict=True
        ):
            parts[at] = own
            self.progress(f"{name}: {len(parts):,} of {len(used):,} rows read")
        built_in = sentences() if in_words else []
        read = read_parts(role, self.heads, [each.post for each in built_in], second_opinion=False)
        old = [FitRow(*pair) for pair in zip(built_in, read, strict=True)]
        rehearsed, unrehearsed = [row for at, row in enumerate(old) if at % 3], old[::3]

        def chosen(topic: Target, among: Mask) -> list[FitRow]:
            folds = np.where(topic.fresh, (split.clusters % FOLDS).astype(int), -1)
            return [
                FitRow(rows[at], [part for part in parts[at] if bool(part.media) == topic.frames], folds[at])
                for at in np.flatnonzero(among).tolist()
            ]

        for topic in topics:
            self.progress(f"{name}: learning {topic.label}")
            course = LabelFit(head, role == "filter", topic.label, chosen(topic, topic.training))
            subject = AdapterMeta(label=topic.label, policy=self.policy.version, rows=keys, threshold=0)
            lesson, lead = course.teach(rehearsed, self.aim, subject)
            yield (
                lesson,
                try_lesson(course, lesson, lead, self.aim, chosen(topic, topic.held_out), unrehearsed),
            )


def sentences() -> list[Labelled]:
    """One from each template of the generated sentences that the shipped heads learned."""
    return [
        Labelled(
            Post(uri="", cid="", did="", rev="", seen_at=0, text=row.text, langs=(row.lang,)),
            {label: float(label in row.labels) for label in row.known},
        )
        for row in {row.id: row for row in generate()}.values()
    ]
