"""A head: a small trained network over a frozen encoder's states, with its adapters and its file format."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import safetensors.numpy

from models.heads.adapter import AdapterMeta, LinearAdapter, Score, max_scores
from models.heads.features import ScoredWindow, Segment, text_segment
from models.heads.ngrams import buckets, tf_idf
from models.text.encoder import MINILM, MPNET, TOXIC_BERT, EncoderSpec, Floats, Window, load_encoder
from streams.errors import Misconfigured
from streams.events import Media

_ADAPTER_TENSOR = "lesson.{}"  # Head files store this name.
WEIGHTS = Path(__file__).with_name("weights")
ENCODERS = {"filter": MINILM, "multilingual": MPNET, "english": TOXIC_BERT}  # By the head's role.

Spans = Mapping[tuple[int, int], str]  # Ranges of a window's tokens, each with its normalised text.


class HeadMeta(msgspec.Struct, frozen=True, kw_only=True):
    """What a head was trained on. Head files store it."""

    encoder: EncoderSpec = msgspec.field(name="base")
    outputs: tuple[str, ...]
    languages: tuple[str, ...]  # Those that had human-labelled training rows.
    adapters: tuple[AdapterMeta, ...] = msgspec.field(name="lessons", default=())
    policy: str = ""  # The policy version that its last adapter was trained under.
    labels: tuple[str, ...] = ()  # The labels of that policy.


@dataclass(frozen=True)
class Head:
    """An MLP over a window's mean state, attention over its tokens and an n-gram model, then any adapters.

    The mean captures the meaning of the whole window. The attention lets each output find the few words
    that matter to it, which the mean of a long window would dilute. The n-grams know words by their spelling.
    """

    meta: HeadMeta
    tensors: dict[str, Floats]

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.decode(path.read_bytes())
        except OSError as error:
            raise Misconfigured(f"{path}: {error.strerror}") from error
        except Misconfigured as error:
            raise Misconfigured(f"{path}: {error}") from error

    @classmethod
    def decode(cls, content: bytes) -> Self:
        try:
            tensors = safetensors.numpy.load(content)
            header = msgspec.json.decode(content[8 : 8 + int.from_bytes(content[:8], "little")])[
                "__metadata__"
            ]
            meta = msgspec.json.decode(header["card"], type=HeadMeta)
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise Misconfigured(
                "it is damaged, or not a head as `skysieve train risk` writes them"
            ) from error
        checksum = header.get("checksum")  # Older files have none.
        if checksum and checksum != _hash(tensors, header["card"].encode()):
            raise Misconfigured("it is damaged: its checksum does not match")
        return cls(meta, tensors)

    def encode(self) -> bytes:
        meta = msgspec.json.encode(self.meta)
        header = {"card": meta.decode(), "checksum": _hash(self.tensors, meta)}
        return safetensors.numpy.save(self.tensors, header)

    def save(self, path: Path) -> None:
        path.write_bytes(self.encode())

    @cached_property
    def name(self) -> str:
        """The encoder's repository and a hash of the weights."""
        adapters = b"".join(map(msgspec.json.encode, self.meta.adapters))
        return f"{self.meta.encoder.repo}+{_hash(self.tensors, adapters)}"

    @cached_property
    def adapters(self) -> list[LinearAdapter]:
        numbered = enumerate(self.meta.adapters)
        return [LinearAdapter(meta, self.tensors[_ADAPTER_TENSOR.format(at)]) for at, meta in numbered]

    def with_adapters(self, added: Sequence[LinearAdapter]) -> "Head":
        tensors = {
            _ADAPTER_TENSOR.format(at): each.weights for at, each in enumerate(added, len(self.adapters))
        }
        metas = (*self.meta.adapters, *(each.meta for each in added))
        return Head(msgspec.structs.replace(self.meta, adapters=metas), self.tensors | tensors)

    def without_outputs(self, labels: set[str]) -> "Head":
        """Hides the outputs for these labels, except those that an adapter was trained on top of."""
        hidden = labels - {each.label for each in self.meta.adapters}
        outputs = tuple(f"unused {name}" if name in hidden else name for name in self.meta.outputs)
        return Head(msgspec.structs.replace(self.meta, outputs=outputs), self.tensors)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """All the labels that it scores in text."""
        adapted = (each.label for each in self.meta.adapters if not each.media)
        return tuple(dict.fromkeys([*self.meta.outputs, *adapted]))

    def text_adapters(self, label: str) -> list[AdapterMeta]:
        return [each for each in self.meta.adapters if each.label == label and not each.media]

    def score_windows(self, texts: Sequence[str]) -> list[list[ScoredWindow]]:
        """The windows of each text, with their scores before any adapter."""
        return [
            [ScoredWindow(window, self.by_output(self.logits(window))) for window in windows]
            for windows in load_encoder(self.meta.encoder).encode(texts)
        ]

    def adapt(self, segment: Segment, languages: set[str]) -> dict[str, Score]:
        """Apply the adapters in order, for a post in these languages. A closed gate changes nothing."""
        scores = dict(segment.scores)
        for meta, weights in self.adapters:
            if _applies(meta, segment.media, languages):
                tail = np.array([scores.get(meta.label, Score(0)).logit, 1], np.float32)
                gate, logit = np.einsum("oi,i->o", weights, np.append(segment.features, tail))
                if gate > 0:
                    scores[meta.label] = Score(float(logit), meta)
        return scores

    def adapt_windows(self, windows: Sequence[ScoredWindow], languages: set[str]) -> dict[str, Score]:
        """Each label's highest score after the adapters. Without any, their features are not computed."""
        if not self.adapters:
            return max_scores(dict(each.scores) for each in windows)
        return max_scores(self.adapt(text_segment(*each), languages) for each in windows)

    def by_output(self, logits: Floats) -> dict[str, Score]:
        return dict(zip(self.meta.outputs, map(Score, logits.tolist()), strict=True))

    def logits(self, window: Window) -> Floats:
        """The logit for each output."""
        return np.asarray(self.span_logits(window.states, {(0, len(window.states)): window.text})[0])

    def span_logits(self, states: Floats, spans: Spans) -> Floats:
        """A row of logits for each range of tokens, as if the window held no others."""
        if not spans:
            return np.empty((0, len(self.meta.outputs)), np.float32)
        states = (states - self.tensors["centre"]) / self.tensors["spread"]
        means = np.array([states[start:end].mean(axis=0) for start, end in spans])
        whole = np.maximum(self._linear("text", means), 0)
        tokens = np.maximum(self._linear("tokens", states), 0)
        positions, (starts, ends) = np.arange(len(states))[:, None], np.array([*spans]).T[..., None, None]
        inside = (starts <= positions) & (positions < ends)
        attention = np.where(inside, self._linear("attention", tokens), -np.inf)
        attention = np.exp(attention - attention.max(axis=1, keepdims=True))
        attended = (attention * self._linear("votes", tokens)).sum(axis=1) / attention.sum(axis=1)
        return np.asarray(self._linear("out", whole) + attended + self._ngram_logits(spans.values()))

    def _ngram_logits(self, texts: Iterable[str]) -> Floats | float:
        if "ngrams" not in self.tensors:  # Older head files have no n-gram model.
            return 0.0
        idf, weights = self.tensors["ngrams"]
        scores = [tf_idf(present, idf) @ weights[present] for present in map(buckets, texts)]
        return np.outer(scores, self.tensors["ngram_gain"])

    def _linear(self, name: str, rows: Floats) -> Floats:
        # A product for each row starts no BLAS threads, which would compete with the encoder's.
        product = self.tensors[f"{name}.weight"] @ rows[..., None]
        return np.asarray(product[..., 0] + self.tensors[f"{name}.bias"])


def _hash(tensors: dict[str, Floats], extra: bytes) -> str:
    content = b"".join(tensors[name].tobytes() for name in sorted(tensors))
    return blake2b(content + extra, digest_size=4).hexdigest()


def _applies(adapter: AdapterMeta, media: Media | None, languages: set[str]) -> bool:
    if media:
        return media.kind in adapter.media and adapter.frame_embedder == media.models.get("frames")
    return not adapter.media and not (languages and languages <= {*adapter.excluded_languages})


def load_heads(folder: Path = WEIGHTS) -> dict[str, Head]:
    return {role: checked(role, Head.load(folder / f"{role}.safetensors")) for role in ENCODERS}


def checked(role: str, head: Head) -> Head:
    """Refuse a head that was trained on another encoder than its role's."""
    if head.meta.encoder != ENCODERS[role]:
        raise Misconfigured(
            f"the {role} head was trained on {head.meta.encoder}, but the encoder is {ENCODERS[role]}"
        )
    return head


def probability(logit: float) -> float:
    return math.exp(-np.logaddexp(0, -logit))


def logsumexp(logits: Iterable[float]) -> float:
    """About the logit that at least one of several labels applies. With no label, it is very low."""
    return float(np.logaddexp.reduce(np.fromiter(logits, float), initial=-30))
