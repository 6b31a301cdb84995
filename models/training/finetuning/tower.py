"""A frozen vision tower sees each picture once, however many epochs and stages show it."""

from hashlib import blake2b
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutputWithPooling

MOST_BYTES = 4 << 30
# Families whose tower takes a row for each picture, and holds no part of the projector.
TOWERS = {"smolvlm": "vision_model", "gemma3": "vision_tower"}


def remember_pictures(model: Any) -> None:
    """Nothing is evicted: epochs go round in a circle, so the newest would never be asked for in time."""
    if model.config.model_type not in TOWERS:
        return
    tower = getattr(model.base_model, TOWERS[model.config.model_type])
    forward = tower.forward
    seen: dict[bytes, Tensor] = {}

    def look(inputs: dict[str, Tensor]) -> Tensor:
        key = blake2b(b"".join(each.float().cpu().numpy().tobytes() for each in inputs.values())).digest()
        if key in seen:
            return seen[key].to(model.device)
        features: Tensor = forward(**inputs).last_hidden_state
        if len(seen) * features.nbytes < MOST_BYTES:
            seen[key] = features.cpu()
        return features

    def remembering(**arguments: Any) -> BaseModelOutputWithPooling:
        rows = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
        count = len(rows["pixel_values"])
        features: Any = [look({name: each[at, None] for name, each in rows.items()}) for at in range(count)]
        return BaseModelOutputWithPooling(last_hidden_state=torch.cat(features))

    tower.forward = remembering
