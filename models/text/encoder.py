"""Pretrained transformers that turn text into one vector a token."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from tokenizers import BertWordPieceTokenizer, Tokenizer

Floats = NDArray[np.float32]

_WINDOW = 126  # Tokens, besides the two that mark its ends. The multilingual models saw no more.
_OVERLAP = 24
_BATCH_TOKENS = 512
_TOKENIZERS: dict[bytes, Tokenizer] = {}


@dataclass(frozen=True)
class EncoderSpec:
    """A model on the hub, at the revision that our heads were trained on."""

    repo: str
    revision: str
    vocabulary: str
    layers: tuple[int, ...]  # Whose states are read. Layers above the last are never run.

    def __str__(self) -> str:
        return f"{self.repo}@{self.revision[:8]}:{','.join(map(str, self.layers))}"

    def download(self) -> None:
        for name in ("config.json", "model.safetensors", self.vocabulary):
            self.file(name)

    def file(self, name: str) -> str:
        from huggingface_hub import hf_hub_download

        from models.hub import loading

        with loading(self.repo, self.revision):
            return str(hf_hub_download(self.repo, name, revision=self.revision))


MINILM = EncoderSpec(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    "tokenizer.json",
    layers=(9, 12),
)
MPNET = EncoderSpec(
    "sentence-transformers/paraphrase-multilingual-mpnet-base-v2",
    "4328cf26390c98c5e3c738b4460a05b95f4911f5",
    "tokenizer.json",
    layers=(10, 12),
)
TOXIC_BERT = EncoderSpec(
    "unitary/toxic-bert", "4d6c22e74ba2fdd26bc4f7238f50766b045a0d94", "vocab.txt", layers=(12,)
)


class Window(NamedTuple):
    """A stretch of one text that an encoder takes at once."""

    ids: list[int]
    starts: list[int]  # Where in the text each token begins, the two end marks aside.
    text: str


class Encoder:
    """Gives a window the same states whatever it is batched with."""

    def __init__(self, base: EncoderSpec) -> None:
        from models.text import graph  # Slow to import, and many commands need only a `EncoderSpec`.

        config = json.loads(Path(base.file("config.json")).read_bytes())
        checkpoint: Any = safe_open(base.file("model.safetensors"), "np")
        names = {name.removeprefix("bert."): name for name in checkpoint.keys()}  # noqa: SIM118

        def weight(name: str) -> Floats:
            return np.asarray(checkpoint.get_tensor(names[name]))

        # Most of a multilingual model is this table, so rows are read from the file as needed.
        self._words = checkpoint.get_slice(names["embeddings.word_embeddings.weight"])
        first = config["pad_token_id"] + 1 if config["model_type"] == "xlm-roberta" else 0
        self._positions = (
            weight("embeddings.position_embeddings.weight")[first:]
            + weight("embeddings.token_type_embeddings.weight")[0]
        )
        self._tokenizer = _tokenizer(base.file(base.vocabulary))
        self._opening, self._closing = self._tokenizer.encode("").ids
        self._session = graph.build(weight, config, base.layers)

    def windows(self, text: str) -> list[Window]:
        """All of a normalised text, in overlapping windows. Even an empty text has one."""
        tokens = self._tokenizer.encode(text, add_special_tokens=False)
        ids, starts = tokens.ids, [start for start, _ in tokens.offsets]
        edges = [0, *starts[1:], *[len(text)] * _WINDOW]
        return [
            Window(
                [self._opening, *ids[at : at + _WINDOW], self._closing],
                starts[at : at + _WINDOW],
                text[edges[at] : edges[at + _WINDOW]],
            )
            for at in range(0, max(1, len(ids) - _OVERLAP), _WINDOW - _OVERLAP)
        ]

    def states(self, windows: Sequence[Window]) -> list[Floats]:
        """One row a token for each window. Those of one length run together, so none is padded."""
        by_length = defaultdict(list)
        for ids in dict.fromkeys(tuple(window.ids) for window in windows):
            by_length[len(ids)].append(ids)
        batches = [
            same[at : at + _BATCH_TOKENS // length]
            for length, same in sorted(by_length.items(), reverse=True)
            for at in range(0, len(same), _BATCH_TOKENS // length)
        ]
        found: dict[tuple[int, ...], Floats] = {}
        for batch, states in zip(batches, _threads().map(self._run, batches), strict=True):
            found.update(zip(batch, states, strict=True))
        return [found[tuple(window.ids)] for window in windows]

    def read(self, texts: Sequence[str]) -> list[list[tuple[Window, Floats]]]:
        """The windows of each normalised text, with their states."""
        windows = [self.windows(text) for text in texts]
        states = iter(self.states([window for own in windows for window in own]))
        return [[(window, next(states)) for window in own] for own in windows]

    def _run(self, batch: list[tuple[int, ...]]) -> Floats:
        words = np.array([[self._words[token] for token in ids] for ids in batch])
        (states,) = self._session.run(None, {"embedded": words + self._positions[: words.shape[1]]})
        return np.asarray(states)


@cache
def encoder(base: EncoderSpec) -> Encoder:
    """The one instance in this process."""
    return Encoder(base)


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(int(os.environ.get("OMP_NUM_THREADS", 0)) or os.cpu_count())


def _tokenizer(path: str) -> Tokenizer:
    """The multilingual models have the same one, which takes a second to load."""
    content = sha256(Path(path).read_bytes()).digest()
    if content not in _TOKENIZERS:
        _TOKENIZERS[content] = _load_tokenizer(path)
    return _TOKENIZERS[content]


def _load_tokenizer(path: str) -> Tokenizer:
    if path.endswith(".txt"):
        tokenizer = Tokenizer.from_str(BertWordPieceTokenizer(path).to_str())
    else:
        tokenizer = Tokenizer.from_file(path)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
