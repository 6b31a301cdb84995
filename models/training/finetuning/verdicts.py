"""Training examples for the Lite judge: which posts to use, and the right answer to each question."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest

from PIL.Image import Image

from models.chat import Prompt
from models.judges.chunks import CHUNK_BYTES, chunk_item
from models.judges.justify import Flag, reason_prompt
from models.judges.lite import LitePrompts
from models.judges.startup_check import ExamplePost, load_check_posts
from models.policy import Detail, Policy
from models.text.normalise import normalise
from models.training.finetuning.examples import SftExample
from models.training.text.generate import generate

GENERATED = "generated"
SHORT_TEXT = 200  # Characters. A longer text costs more and teaches no more, so it is chosen last.
MAX_CAPTIONED_TEXT = 60  # Characters of harmless text beside a caption.
# The shares of posts that are put among harmless text, made a reply or quote, or made a picture's caption.
SURROUNDED, REPLIES, CAPTIONS = 0.1, 0.05, 0.05
NONES = 0.03  # The share of harmless posts that are asked for a label, to which the answer is "None".
REASONS = 0.08  # The share of labelled posts without a `reason` that are asked for one.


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
    """A stratified sample, which leaves out the posts of the start-up check.

    Half are harmless, and the labels share the rest. Within each, half are generated and the sources share
    the rest. A stratum that runs out leaves its places to the others.
    """
    check_texts = (text for post in load_check_posts() for text in (post.text, post.caption) if text)
    checked = {normalise(text).strip(".!") for text in check_texts}
    pool = list(samples)
    random.Random(seed).shuffle(pool)
    strata: dict[str, dict[str, list[Sample]]] = defaultdict(lambda: defaultdict(list))
    for sample in sorted(pool, key=lambda sample: len(sample.text) > SHORT_TEXT):
        for label in sample.labels or [""]:
            strata[label][sample.source].append(sample)

    def of(label: str) -> Iterator[Sample]:
        ours = strata[label].pop(GENERATED, [])
        return _round_robin([_round_robin(strata[label].values()), ours])

    def usable(found: Iterator[Sample]) -> Iterator[Sample]:
        seen = set()
        for sample in found:
            if sample not in seen and (sample.media or normalise(sample.text).strip(".!") not in checked):
                seen.add(sample)
                yield sample

    harmful = _round_robin([of(label) for label in sorted(strata) if label])
    return list(islice(_round_robin([usable(harmful), usable(of(""))]), count))


def _round_robin(groups: Iterable[Iterable[Sample]]) -> Iterator[Sample]:
    return (sample for batch in zip_longest(*groups) for sample in batch if sample)


class SftExampleBuilder:
    """Turns samples into examples, with the prompts that the judge itself would send."""

    def __init__(self, policy: Policy, detail: Detail, samples: Sequence[Sample], seed: int) -> None:
        self._policy, self._seed = policy, seed
        self._prompts = LitePrompts(policy, detail)
        self._texts = [sample.text for sample in samples if sample.text.strip()]
        self._harmless = [sample.text for sample in samples if not sample.labels and sample.text.strip()]

    def examples(self, sample: Sample, pictures: Sequence[Image] = ()) -> list[SftExample]:
        rng = random.Random(f"{self._seed} {sample}")
        chunk = self._augment(sample.text, rng).chunk()
        if pictures or len(chunk_item(chunk.item)) > 1:  # The text must not be pushed out of the first chunk.
            chunk = ExamplePost(sample.text).chunk(pictures)
        examples = [SftExample(self._prompts.verdict_prompt(chunk), "Yes" if sample.labels else "No", True)]
        if sample.labels or rng.random() < NONES:
            for choices in self._prompts.label_choices:
                letters = [letter for letter, label in choices.items() if label in sample.labels]
                answer = rng.choice(letters) if letters else "None"
                examples.append(SftExample(self._prompts.label_prompt(chunk, choices), answer, True))
        if sample.labels and len(sample.text) <= SHORT_TEXT and (sample.reason or rng.random() < REASONS):
            prompt = reason_prompt(self._prompts, self._policy, Flag(chunk, sample.labels))
            examples.append(SftExample(prompt, self._reason(sample, bool(pictures))))
        return examples

    def plain_prompts(self, sample: Sample) -> list[Prompt]:
        """The questions for a verdict and a label, on the post's text alone."""
        chunk = ExamplePost(sample.text).chunk()
        labels = (self._prompts.label_prompt(chunk, each) for each in self._prompts.label_choices)
        return [self._prompts.verdict_prompt(chunk), *labels]

    def _augment(self, text: str, rng: random.Random) -> ExamplePost:
        """Vary a post's length and form, so that neither predicts the verdict."""
        post, draw = ExamplePost(text), rng.random()
        if not self._harmless:
            return post
        if draw < SURROUNDED:
            size = 100 * (CHUNK_BYTES / 100) ** rng.random() ** 2  # Mostly small, to save tokens.
            parts = [text]
            while (used := len(" ".join(parts).encode())) < size:
                filler = rng.choice(self._harmless)
                if used + len(filler.encode()) > 0.9 * CHUNK_BYTES:
                    break
                parts.append(filler)
            rng.shuffle(parts)
            return ExamplePost(" ".join(parts))
        if draw < SURROUNDED + REPLIES:
            replying, other = rng.choice([True, False]), rng.choice(self._texts)
            return ExamplePost(text, parent=other) if replying else ExamplePost(text, quoted=other)
        if draw < SURROUNDED + REPLIES + CAPTIONS:
            return ExamplePost(rng.choice(self._harmless)[:MAX_CAPTIONED_TEXT], caption=text)
        return post

    def _reason(self, sample: Sample, has_pictures: bool) -> str:
        """Where a row gives no reason, the label's definition is used."""
        rules = ", ".join(self._policy.rules_of(label)[0].id for label in sample.labels)
        quote = "picture 1" if has_pictures else normalise(sample.text)
        why = " ".join(sample.reason.split()) or self._policy.labels[sample.labels[0]].definition
        return f"Rule: {rules}\nQuote: {quote}\nWhy: {why}"
