"""Lessons for the Lite judge: which posts are worth their tokens, and the right answer to each question."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import TYPE_CHECKING

from models.chat import Prompt
from models.judges.chunks import CHUNK_BYTES
from models.judges.justify import Flag, reason_prompt
from models.judges.lite import LitePrompts
from models.judges.startup_check import ExamplePost, load_check_posts
from models.policy import Detail, Policy
from models.text.normalise import normalise
from models.training.finetuning.examples import SftExample
from models.training.text.generate import generate

if TYPE_CHECKING:
    from PIL.Image import Image

GENERATED = "generated"
SHORT = 200  # Characters. A longer text costs more and teaches no more, so it is taken last.
QUOTE = 60
# The shares of posts that are set among harmless text, made a reply, or made a picture's description,
SURROUNDED, REPLIES, CAPTIONS = 0.1, 0.05, 0.05
# of harmless posts that are asked for a label, and of the others that are asked for a reason.
NONES, REASONS = 0.03, 0.08


@dataclass(frozen=True)
class Sample:
    text: str
    labels: tuple[str, ...]
    source: str
    reason: str = ""
    media: tuple[str, ...] = ()  # Files.


def generated(policy: Policy, langs: Sequence[str]) -> list[Sample]:
    """Our own sentences, for the labels that public data has little of."""
    return [
        Sample(row.text, row.labels, GENERATED)
        for row in generate()
        if row.lang in langs and set(row.labels) <= set(policy.labels)
    ]


def choose(samples: Iterable[Sample], count: int, seed: int) -> list[Sample]:
    """Half are harmless and the labels share the rest. Within each, half are generated and sources share
    the rest. What runs out leaves its place to the others. None is a post of the start-up check.
    """
    checked = {
        normalise(text).strip(".!") for q in load_check_posts() for text in (q.text, q.caption) if text
    }
    pool = list(samples)
    random.Random(seed).shuffle(pool)
    strata: dict[str, dict[str, list[Sample]]] = defaultdict(lambda: defaultdict(list))
    for sample in sorted(pool, key=lambda sample: len(sample.text) > SHORT):
        for label in sample.labels or [""]:
            strata[label][sample.source].append(sample)

    def of(label: str) -> Iterator[Sample]:
        ours = strata[label].pop(GENERATED, [])
        return _in_turn([_in_turn(strata[label].values()), ours])

    def fresh(found: Iterator[Sample]) -> Iterator[Sample]:
        seen = set()
        for sample in found:
            if sample not in seen and (sample.media or normalise(sample.text).strip(".!") not in checked):
                seen.add(sample)
                yield sample

    harmful = _in_turn([of(label) for label in sorted(strata) if label])
    return list(islice(_in_turn([fresh(harmful), fresh(of(""))]), count))


def _in_turn(groups: Iterable[Iterable[Sample]]) -> Iterator[Sample]:
    return (sample for turn in zip_longest(*groups) for sample in turn if sample)


class SftExampleBuilder:
    """Turns samples into lessons, on the prompts that the judge itself would send."""

    def __init__(self, policy: Policy, detail: Detail, samples: Sequence[Sample], seed: int) -> None:
        self._policy, self._seed = policy, seed
        self._questions = LitePrompts(policy, detail)
        self._texts = [sample.text for sample in samples if sample.text.strip()]
        self._harmless = [sample.text for sample in samples if not sample.labels and sample.text.strip()]

    def lessons(self, sample: Sample, pictures: Sequence[Image] = ()) -> list[SftExample]:
        chance = random.Random(f"{self._seed} {sample}")
        post = ExamplePost(sample.text) if pictures else self._vary(sample.text, chance)
        chunk = post.chunk(pictures)
        lessons = [SftExample(self._questions.verdict_prompt(chunk), "Yes" if sample.labels else "No", True)]
        if sample.labels or chance.random() < NONES:
            for choices in self._questions.label_choices:
                letters = [letter for letter, label in choices.items() if label in sample.labels]
                answer = chance.choice(letters) if letters else "None"
                lessons.append(SftExample(self._questions.label_prompt(chunk, choices), answer, True))
        if sample.labels and len(sample.text) <= SHORT and (sample.reason or chance.random() < REASONS):
            prompt = reason_prompt(self._questions, self._policy, Flag(chunk, sample.labels))
            lessons.append(SftExample(prompt, self._reason(sample, bool(pictures))))
        return lessons

    def plain(self, sample: Sample) -> list[Prompt]:
        """The questions for a verdict and a label, on the post's text alone."""
        chunk, asking = ExamplePost(sample.text).chunk(), self._questions
        return [
            asking.verdict_prompt(chunk),
            *(asking.label_prompt(chunk, each) for each in asking.label_choices),
        ]

    def _vary(self, text: str, chance: random.Random) -> ExamplePost:
        """Neither a post's length nor its form should give the verdict away."""
        post, draw = ExamplePost(text), chance.random()
        if not self._harmless:
            return post
        if draw < SURROUNDED:
            size = 100 * (CHUNK_BYTES / 100) ** chance.random() ** 2  # Mostly small, as long posts are dear.
            parts = [text]
            while (used := len(" ".join(parts).encode())) < size:
                filler = chance.choice(self._harmless)
                if used + len(filler.encode()) > 0.9 * CHUNK_BYTES:
                    break
                parts.append(filler)
            chance.shuffle(parts)
            return ExamplePost(" ".join(parts))
        if draw < SURROUNDED + REPLIES:
            replying, other = chance.choice([True, False]), chance.choice(self._texts)
            return ExamplePost(text, parent=other) if replying else ExamplePost(text, quoted=other)
        if draw < SURROUNDED + REPLIES + CAPTIONS:
            return ExamplePost(chance.choice(self._harmless)[:QUOTE], caption=text)
        return post

    def _reason(self, sample: Sample, seen: bool) -> str:
        """Where a row gives no reason, the label's definition stands in."""
        rules = ", ".join(self._policy.rules_of(label)[0].id for label in sample.labels)
        quote = "picture 1" if seen else normalise(sample.text)
        why = " ".join(sample.reason.split()) or self._policy.labels[sample.labels[0]].definition
        return f"Rule: {rules}\nQuote: {quote}\nWhy: {why}"
