"""SigLIP in torch: the vision tower for a GPU, and the text tower."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoTokenizer, SiglipTextModel, SiglipVisionModel

from models.device import in_batches, place_media_model
from models.hub import loading_weights
from models.media.model_names import HUB_REVISIONS
from models.text.encoder import Floats

BATCH = 32


class GpuVisionTower:
    def __init__(self, name: str) -> None:
        model = _load(SiglipVisionModel, name, dtype=torch.float16)
        self.model = place_media_model(name, model)
        self.side, self.width = cast(int, model.config.image_size), model.config.hidden_size

    def embed(self, squares: Iterable[NDArray[np.uint8]]) -> Iterator[Floats]:
        return in_batches(self._embed, squares, BATCH)

    def _embed(self, squares: Sequence[NDArray[np.uint8]]) -> Floats:
        pixels = torch.from_numpy(np.stack(squares)).to(self.model.device, self.model.dtype)
        pooled = self.model(pixels.permute(0, 3, 1, 2) / 127.5 - 1).pooler_output
        return np.asarray(pooled.float().cpu().numpy())


@torch.inference_mode()
def embed_texts(name: str, texts: Sequence[str]) -> Floats:
    tokenizer, tower = _load(AutoTokenizer, name), _load(SiglipTextModel, name)
    # The model was trained on lower case, always padded to 64 tokens.
    tokens = tokenizer(
        [text.lower() for text in texts],
        padding="max_length",
        max_length=64,
        truncation=True,
        return_tensors="pt",
    )
    return np.asarray(tower(tokens.input_ids).pooler_output.float().numpy())


def _load(loader: Any, name: str, **options: Any) -> Any:
    revision = HUB_REVISIONS.get(name)
    with loading_weights(name, revision):
        return loader.from_pretrained(name, revision=revision, **options)
