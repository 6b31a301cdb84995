"""Caches the frozen vision tower's output, so that each picture is encoded once for all epochs and stages."""

from hashlib import blake2b
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutputWithPooling

MAX_BYTES = 4 << 30
# Families whose tower takes a row for each picture, and holds no part of the projector.
TOWERS = {"smolvlm": "vision_model", "gemma3": "vision_tower"}


def cache_vision_features(model: Any) -> None:
    """Nothing is evicted. Every epoch visits every picture, so an LRU cache that is too small never hits."""
    if model.config.model_type not in TOWERS:
        return
    tower = getattr(model.base_model, TOWERS[model.config.model_type])
    forward = tower.forward
    cached: dict[bytes, Tensor] = {}

    def encode_one(inputs: dict[str, Tensor]) -> Tensor:
        key = blake2b(b"".join(each.float().cpu().numpy().tobytes() for each in inputs.values())).digest()
        if key in cached:
            return cached[key].to(model.device)
        features: Tensor = forward(**inputs).last_hidden_state
        if len(cached) * features.nbytes < MAX_BYTES:
            cached[key] = features.cpu()
        return features

    def cached_forward(**arguments: Any) -> BaseModelOutputWithPooling:
        rows = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
        count = len(rows["pixel_values"])
        features: Any = [
            encode_one({name: each[at, None] for name, each in rows.items()}) for at in range(count)
        ]
        return BaseModelOutputWithPooling(last_hidden_state=torch.cat(features))

    tower.forward = cached_forward
