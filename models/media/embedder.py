"""SigLIP 2: pictures and their descriptions as unit vectors in one space."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from models import disk_cache
from models.gpu import has_gpu
from models.media.model_names import HUB_REVISIONS
from models.media.siglip_int8 import Int8VisionTower
from models.parallel import parallel_map
from streams.events import digest

if TYPE_CHECKING:
    from models.media.siglip_torch import GpuVisionTower

Vectors = NDArray[np.float32]


class FrameEmbedder:
    def __init__(self, name: str, cache: Path) -> None:
        self.name = name
        self._cache = cache

    def embed(self, pictures: Iterable[Image.Image]) -> Vectors:
        """Pictures are resized on all cores, a little ahead of the model."""
        side = self._vision.side

        def square(picture: Image.Image) -> NDArray[np.uint8]:
            return np.asarray(picture.resize((side, side), Image.Resampling.BILINEAR))

        vectors = list(self._vision.embed(parallel_map(square, pictures)))
        return _unit(np.array(vectors, np.float32).reshape(-1, self._vision.width))

    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        """Results are cached on disk, so that the large text tower seldom has to load."""
        path = self._cache / f"prompts-{digest(self.name, HUB_REVISIONS.get(self.name), texts)}"
        if cached := disk_cache.read(path):
            return np.frombuffer(cached, np.float32).reshape(len(texts), -1)
        vectors = self._embed_texts(texts)
        disk_cache.write(path, vectors.tobytes())
        return vectors

    def _embed_texts(self, texts: Sequence[str]) -> Vectors:
        from models.media.siglip_torch import embed_texts

        return _unit(embed_texts(self.name, texts))

    @cached_property
    def _vision(self) -> GpuVisionTower | Int8VisionTower:
        if not has_gpu():
            return Int8VisionTower(self.name)
        from models.media.siglip_torch import GpuVisionTower

        return GpuVisionTower(self.name)


def _unit(vectors: Vectors) -> Vectors:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
