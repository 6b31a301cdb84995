"""SigLIP 2: pictures and their descriptions as unit vectors in one space."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from transformers import AutoTokenizer, SiglipTextModel, SiglipVisionModel

from models.device import in_batches, media_dtype, place_media_model
from models.hub import loading
from models.parallel import parallel_map
from streams.events import digest

Vectors = NDArray[np.float32]

BATCH = 32


class FrameEmbedder:
    def __init__(self, name: str, cache: Path) -> None:
        self.name = name
        self._cache = cache

    def embed(self, pictures: Iterable[Image.Image]) -> Vectors:
        """Pictures are decoded and resized on all cores, a little ahead of the model."""
        config = self._vision.config
        size = (cast(int, config.image_size),) * 2
        squares = parallel_map(lambda one: np.asarray(one.resize(size, Image.Resampling.BILINEAR)), pictures)
        vectors = list(in_batches(self._embed, squares, BATCH))
        return np.array(vectors, np.float32).reshape(-1, config.hidden_size)

    def _embed(self, squares: Sequence[NDArray[np.uint8]]) -> Vectors:
        model = self._vision
        pixels = torch.from_numpy(np.stack(squares)).to(model.device, model.dtype).permute(0, 3, 1, 2)
        return _unit(model(pixels / 127.5 - 1).pooler_output)

    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        """Results are cached on disk, so that the large text tower seldom has to load."""
        path = self._cache / f"prompts-{digest(self.name, texts)}.npz"
        with suppress(Exception):  # The file is missing, or fails its checksum in one of many ways.
            return np.asarray(np.load(path)["vectors"])
        vectors = self._embed_texts(texts)
        self._cache.mkdir(parents=True, exist_ok=True)
        np.savez(path, vectors=vectors)
        return vectors

    @torch.inference_mode()
    def _embed_texts(self, texts: Sequence[str]) -> Vectors:
        with loading(self.name):
            tokenizer, tower = (
                AutoTokenizer.from_pretrained(self.name),
                SiglipTextModel.from_pretrained(self.name),
            )
        # The model was trained on lower case, always padded to 64 tokens.
        tokens = tokenizer(
            [text.lower() for text in texts],
            padding="max_length",
            max_length=64,
            truncation=True,
            return_tensors="pt",
        )
        return _unit(tower(tokens.input_ids).pooler_output)

    @cached_property
    def _vision(self) -> SiglipVisionModel:
        with loading(self.name):
            model = SiglipVisionModel.from_pretrained(self.name, dtype=media_dtype())
        return place_media_model(self.name, model)


def _unit(vectors: torch.Tensor) -> Vectors:
    return torch.nn.functional.normalize(vectors.float()).cpu().numpy()
