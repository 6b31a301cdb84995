"""Pretrained transformers that turn text into one vector for each token."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from cachetools import cached
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from platformdirs import user_cache_path
from safetensors import safe_open
from tokenizers import BertWordPieceTokenizer, Tokenizer

from models import disk_cache
from models.hub import loading
from models.parallel import parallel_map
from models.text.normalise import normalise
from streams.events import digest

Floats = NDArray[np.float32]
TokenIds = tuple[int, ...]

_WINDOW = 126  # Tokens, plus a start and an end token. The multilingual models were trained on 128.
_OVERLAP = 24
_BATCH_TOKENS = 512


@dataclass(frozen=True)
class EncoderSpec:
    """A model on the hub, at the revision that our heads were trained on."""

    repo: str
    revision: str
    vocabulary: str
    layers: tuple[int, ...]  # The layers whose states are concatenated. Higher layers are never run.

    def __str__(self) -> str:
        return f"{self.repo}@{self.revision[:8]}:{','.join(map(str, self.layers))}"

    def download(self) -> None:
        """Fetch and verify the files, without loading them."""
        for name in ("config.json", "model.safetensors", self.vocabulary):
            self.file(name)

    def file(self, name: str) -> str:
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
    """A part of one normalised text that the encoder read at once."""

    text: str
    starts: list[int]  # Each token's offset in the whole text, leaving out the start and end tokens.
    states: Floats  # A row for each token, including the start and end tokens.


class Encoder:
    """A window's states do not depend on the rest of its batch."""

    def __init__(self, spec: EncoderSpec) -> None:
        from models.text.session import open_session  # Many commands need only an `EncoderSpec`.

        config = json.loads(Path(spec.file("config.json")).read_bytes())
        path = spec.file("model.safetensors")
        checkpoint: Any = safe_open(path, "np")
        names = {name.removeprefix("bert."): name for name in checkpoint.keys()}  # noqa: SIM118

        def weight(name: str) -> Floats:
            return np.asarray(checkpoint.get_tensor(names[name]))

        # This table is most of a multilingual model, so its rows are read from the file as needed.
        self._token_embeddings = _memory_map(path, names["embeddings.word_embeddings.weight"])
        first = config["pad_token_id"] + 1 if config["model_type"] == "xlm-roberta" else 0
        self._position_embeddings = (
            weight("embeddings.position_embeddings.weight")[first:]
            + weight("embeddings.token_type_embeddings.weight")[0]
        )
        self._tokenizer = _load_tokenizer(spec.file(spec.vocabulary))
        self._start_id, self._end_id = self._tokenizer.encode("").ids
        # One thread each, because several batches run in parallel.
        self._session = open_session(_cached_graph(spec, weight, config), threads=1)

    def encode(self, texts: Sequence[str]) -> list[list[Window]]:
        """Normalise each text and read all of it, in overlapping windows. Even an empty text has one."""
        split = [list(self.tokenize(text)) for text in texts]
        states = self.states(ids for windows in split for ids, _, _ in windows)
        return [[Window(text, starts, states[ids]) for ids, text, starts in windows] for windows in split]

    def tokenize(self, text: str) -> Iterator[tuple[TokenIds, str, list[int]]]:
        """The token ids, text and token offsets of each window."""
        text = normalise(text)
        tokens = self._tokenizer.encode(text, add_special_tokens=False)
        ids, starts = tokens.ids, [start for start, _ in tokens.offsets]
        edges = [0, *starts[1:], *[len(text)] * _WINDOW]
        for at in range(0, max(1, len(ids) - _OVERLAP), _WINDOW - _OVERLAP):
            end = at + _WINDOW
            yield (self._start_id, *ids[at:end], self._end_id), text[edges[at] : edges[end]], starts[at:end]

    def states(self, windows: Iterable[TokenIds]) -> dict[TokenIds, Floats]:
        """Only windows of the same length are batched together, so there is no padding."""
        by_length = defaultdict(list)
        for ids in dict.fromkeys(windows):
            by_length[len(ids)].append(ids)
        batches = [
            same[at : at + _BATCH_TOKENS // length]
            for length, same in sorted(by_length.items(), reverse=True)
            for at in range(0, len(same), _BATCH_TOKENS // length)
        ]
        return dict(zip(chain(*batches), chain(*parallel_map(self._run, batches)), strict=True))

    def _run(self, batch: list[TokenIds]) -> Floats:
        tokens = self._token_embeddings[np.array(batch)]
        (states,) = self._session.run(None, {"embedded": tokens + self._position_embeddings[: len(batch[0])]})
        return np.asarray(states)


@cache
def load_encoder(spec: EncoderSpec) -> Encoder:
    """The one instance in this process."""
    with loading(str(Path(spec.file("config.json")).parent)):
        return Encoder(spec)


def _memory_map(path: str, name: str) -> Floats:
    """One float32 tensor of a safetensors file. The library can only copy it whole, or a row at a time."""
    with Path(path).open("rb") as file:
        tensor = json.loads(file.read(int.from_bytes(file.read(8), "little")))[name]
        start = file.tell() + tensor["data_offsets"][0]
    return np.asarray(np.memmap(path, np.float32, "r", start, tuple(tensor["shape"])))


def _cached_graph(
    spec: EncoderSpec, weight: Callable[[str], Floats], config: dict[str, Any]
) -> dict[str, NDArray[np.int8]]:
    """Importing `onnx` and quantising take over a second, so the result is kept until its code changes."""
    code = Path(__file__).with_name("graph.py").read_text("utf-8")
    file = user_cache_path("skysieve") / f"encoder-{digest(spec, code)}"
    if content := disk_cache.read(file):
        return safetensors.numpy.load(content)
    from models.text import graph

    arrays = graph.build(weight, config, spec.layers)
    disk_cache.write(file, safetensors.numpy.save(arrays))
    return arrays


@cached({}, key=lambda path: sha256(Path(path).read_bytes()).digest())
def _load_tokenizer(path: str) -> Tokenizer:
    """Cached by content, because both multilingual models have the same one and it takes a second to load."""
    if path.endswith(".txt"):
        tokenizer = Tokenizer.from_str(BertWordPieceTokenizer(path).to_str())
    else:
        tokenizer = Tokenizer.from_file(path)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
