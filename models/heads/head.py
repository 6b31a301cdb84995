"""The small trained networks that read an encoder's states."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import safetensors.numpy

from models.heads.adapter import AdapterMeta, LinearAdapter, Score, frame_features, revise, word_features
from models.text.encoder import MINILM, MPNET, TOXIC_BERT, EncoderSpec, Floats
from streams.errors import Misconfigured
from streams.events import Frame, Media

WEIGHTS = Path(__file__).with_name("weights")
BASES = {"filter": MINILM, "multilingual": MPNET, "english": TOXIC_BERT}  # By role.


class HeadMeta(msgspec.Struct, frozen=True, kw_only=True):
    """What a head learned. It says nothing of anything else."""

    base: EncoderSpec
    outputs: tuple[str, ...]
    languages: tuple[str, ...]  # Those with human-labelled rows.
    lessons: tuple[AdapterMeta, ...] = ()
    policy: str = ""  # The version of its last lesson, if it had any,
    labels: tuple[str, ...] = ()  # and that policy's labels.


@dataclass(frozen=True)
class Head:
    """An MLP over a window's mean state, plus attention over its tokens, and then an operator's lessons.

    The mean carries what the sentence says. Each output's attention finds the few words that matter
    to it, which a long window would otherwise drown.
    """

    card: HeadMeta
    tensors: dict[str, Floats]

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.decode(path.read_bytes())
        except OSError as error:
            raise Misconfigured(f"{path}: {error.strerror}") from error
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise Misconfigured(f"{path}: it is not a head, as `skysieve train risk` writes them") from error

    @classmethod
    def decode(cls, content: bytes) -> Self:
        tensors = safetensors.numpy.load(content)
        header = msgspec.json.decode(content[8 : 8 + int.from_bytes(content[:8], "little")])
        return cls(msgspec.json.decode(header["__metadata__"]["card"], type=HeadMeta), tensors)

    def encode(self) -> bytes:
        return safetensors.numpy.save(self.tensors, {"card": msgspec.json.encode(self.card).decode()})

    def save(self, path: Path) -> None:
        path.write_bytes(self.encode())

    @cached_property
    def name(self) -> str:
        content = b"".join(self.tensors[name].tobytes() for name in sorted(self.tensors))
        content += b"".join(map(msgspec.json.encode, self.card.lessons))
        return f"{self.card.base.repo}+{blake2b(content, digest_size=4).hexdigest()}"

    @cached_property
    def lessons(self) -> list[LinearAdapter]:
        return [
            LinearAdapter(each, self.tensors[f"lesson.{at}"]) for at, each in enumerate(self.card.lessons)
        ]

    @cached_property
    def word_lessons(self) -> list[LinearAdapter]:
        return [lesson for lesson in self.lessons if not lesson.subject.media]

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """All that it scores in words."""
        return tuple(dict.fromkeys([*self.card.outputs, *(each.subject.label for each in self.word_lessons)]))

    def lessons_in(self, languages: set[str]) -> list[LinearAdapter]:
        """Those for the words of a post that declares these languages."""
        return [each for each in self.word_lessons if not languages or languages - {*each.subject.apart_from}]

    def frame_lessons(self, media: Media) -> list[LinearAdapter]:
        """Those of its kind, over the same embedder."""
        return [
            lesson
            for lesson in self.lessons
            if media.kind in lesson.subject.media and lesson.subject.frames == media.models.get("frames")
        ]

    def read(
        self, states: Floats, text: str, scores: Mapping[str, Score], languages: set[str]
    ) -> Mapping[str, Score]:
        """A window's scores after the lessons."""
        lessons = self.lessons_in(languages)
        return revise(lessons, word_features(states, text), scores) if lessons else scores

    def look(self, media: Media, words: bytes = b"") -> list[tuple[Frame, dict[str, Score]]]:
        """Each frame's scores. The filter fuses it with the embedding of the post's words and captions."""
        lessons = self.frame_lessons(media)
        return [
            (frame, revise(lessons, frame_features(frame.embedding, words), {}))
            for frame in media.frames
            if lessons and frame.embedding
        ]

    def scores(self, logits: Floats) -> dict[str, Score]:
        return dict(zip(self.card.outputs, map(Score, logits.tolist()), strict=True))

    def logits(self, states: Floats) -> Floats:
        """Log-odds of each output for one window, before the lessons."""
        states = (states - self.tensors["centre"]) / self.tensors["spread"]
        whole = np.maximum(self._linear("text", states.mean(axis=0)), 0)
        tokens = np.maximum(self._linear("tokens", states), 0)
        attention = self._linear("attention", tokens)
        attention = np.exp(attention - attention.max(axis=0))
        attended = (attention * self._linear("votes", tokens)).sum(axis=0) / attention.sum(axis=0)
        return np.asarray(self._linear("out", whole) + attended)

    def _linear(self, name: str, x: Floats) -> Floats:
        # Unlike `@`, this wakes no BLAS threads, which would spin against the encoder's.
        product = np.einsum("...i,oi->...o", x, self.tensors[f"{name}.weight"])
        return np.asarray(product + self.tensors[f"{name}.bias"])


def load_heads(folder: Path = WEIGHTS) -> dict[str, Head]:
    return {role: checked(role, Head.load(folder / f"{role}.safetensors")) for role in BASES}


def checked(role: str, head: Head) -> Head:
    if head.card.base != BASES[role]:
        raise Misconfigured(
            f"the {role} head was trained on {head.card.base}, but the encoder is {BASES[role]}"
        )
    return head


def log_odds(chance: float) -> float:
    return math.log(chance / (1 - chance))


def probability(logit: float) -> float:
    return float(np.exp(-np.logaddexp(0, -logit)))


def either(logits: Floats | Sequence[float]) -> float:
    """Log-odds that at least one of several labels applies."""
    return float(np.logaddexp.reduce(np.asarray(logits, float), initial=-30))
