"""Captions against reference events, in the manner of UniVid's CapBench."""

import re
import textwrap
from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from models.evaluation.outcomes import Prediction
from models.evaluation.statistics import Estimate, ratio
from models.hub import loading
from streams.errors import Misconfigured

PREMISE_CHARACTERS = 1200  # With a claim, this fits the 512 tokens of most entailment models.

Entails = Callable[[Sequence[tuple[str, str]]], list[bool]]  # Answers for each (premise, claim).


class CaptionQuality(msgspec.Struct, frozen=True):
    posts: int
    uncaptioned: int
    event_recall: Estimate | None
    violation_recall: Estimate | None
    precision: Estimate | None


def load_entailment(name: str) -> Entails:
    """A natural-language-inference model. A claim is entailed if that is the likeliest class."""
    from transformers import pipeline  # It is slow to import, and few data sets have references.

    with loading(name):
        classify = pipeline("text-classification", name, device="cpu", dtype="float32", batch_size=16)
    if "entailment" not in map(str.lower, (classify.model.config.id2label or {}).values()):
        raise Misconfigured(f"entailment model {name}: it has no class named `entailment`")

    def entails(pairs: Sequence[tuple[str, str]]) -> list[bool]:
        inputs = [{"text": premise, "text_pair": claim} for premise, claim in pairs]
        found = classify(inputs, truncation=True, max_length=512, split_special_tokens=True) if pairs else []
        return [each["label"].lower() == "entailment" for each in found]

    return entails


def score_captions(predictions: Sequence[Prediction], entails: Entails) -> CaptionQuality:
    """Scores the posts that have references. One with no caption has a recall of zero."""
    rows, uncaptioned = [], 0
    for each in predictions:
        example, media = each.example, each.decision.media if each.decision else ()
        if events := list(dict.fromkeys([*example.events, *example.violations])):
            captions = [summary.caption for summary in media if summary.caption]
            uncaptioned += not captions
            claims = [sentence for caption in captions for sentence in _sentences(caption)]
            recalled = _supported(events, captions, entails)
            reference = " ".join(
                event if event.endswith((".", "!", "?")) else f"{event}." for event in events
            )
            groups = [
                list(recalled.values()),
                [recalled[event] for event in dict.fromkeys(example.violations)],
                list(_supported(claims, [reference], entails).values()),
            ]
            rows.append([(sum(group), len(group)) for group in groups])
    counts = np.array(rows, int).reshape(-1, 3, 2).transpose(1, 2, 0)
    return CaptionQuality(len(rows), uncaptioned, *(ratio(*pair) for pair in counts))


def _sentences(text: str) -> list[str]:
    return [sentence for sentence in re.split(r"(?<=[.!?])\s+", text.strip()) if sentence]


def _supported(claims: Sequence[str], texts: Sequence[str], entails: Entails) -> dict[str, bool]:
    """Whether any of the texts entails each claim. A long text is read in pieces, not cut off."""
    premises = [piece for text in texts for piece in textwrap.wrap(text, PREMISE_CHARACTERS)]
    supported = dict.fromkeys(claims, False)
    pairs = [(premise, claim) for claim in supported for premise in premises]
    for (_, claim), entailed in zip(pairs, entails(pairs), strict=True):
        supported[claim] |= entailed
    return supported
