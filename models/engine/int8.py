"""SmolVLM's vision encoder in int8, for a CPU that lacks bf16, where it takes most of a caption's time."""

from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from models.text.graph import OnnxGraph

TOLERANCE = 0.3  # The relative error of quantisation alone is well below this.


class Int8Encoder:
    """Replaces the encoder's `forward`. Raises `RuntimeError` if their results differ on this chip."""

    def __init__(self, encoder: Any) -> None:
        self._stock = encoder.forward
        self._session = _build(encoder)
        # A few patches reveal a broken kernel. A whole image would add seconds to every start.
        patches = torch.randn(1, 32, encoder.config.hidden_size, generator=torch.Generator().manual_seed(0))
        found, expected = self(patches)[0], self._stock(patches)[0]
        if not (distance := float((found - expected).norm() / expected.norm())) <= TOLERANCE:
            raise RuntimeError(f"the int8 encoder differs by {distance}")

    def __call__(self, inputs_embeds: Tensor, attention_mask: Tensor | None = None) -> Any:
        if attention_mask is not None:
            return self._stock(inputs_embeds, attention_mask)
        images = [self._session.run(None, {"states": image.numpy()})[0] for image in inputs_embeds.split(1)]
        joined: Any = torch.cat([torch.from_numpy(image) for image in images])
        return BaseModelOutput(joined)


def _build(encoder: Any) -> Any:
    config, weights = encoder.config, encoder.state_dict()
    graph = OnnxGraph(lambda name: weights[name].numpy(), config.to_dict())
    encoded = graph.siglip_layers("states", "", len(encoder.layers))
    return graph.session("states", [1, "patches", config.hidden_size], encoded, torch.get_num_threads())
