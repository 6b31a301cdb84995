"""SmolVLM in int8 on a CPU: the vision encoder, and the weights that each decode step reads."""

from typing import Any, TypeGuard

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
        patches = patches.to(next(encoder.parameters()).dtype)
        found, expected = self(patches)[0], self._stock(patches)[0]
        if not (distance := float((found - expected).norm() / expected.norm())) <= TOLERANCE:
            raise RuntimeError(f"the int8 encoder differs by {distance}")

    def __call__(self, inputs_embeds: Tensor, attention_mask: Tensor | None = None) -> Any:
        if attention_mask is not None:
            return self._stock(inputs_embeds, attention_mask)
        images = inputs_embeds.float().split(1)
        encoded = [self._session.run(None, {"states": image.numpy()})[0] for image in images]
        joined: Any = torch.cat([torch.from_numpy(image) for image in encoded]).to(inputs_embeds.dtype)
        return BaseModelOutput(joined)


class Int8Linear:
    """Replaces a layer's `forward` for a few tokens, where reading the weights takes most of the time.

    The activations are not quantised, because the decoder's have outliers. Only the bf16 kernel is fast.
    """

    def __init__(self, linear: torch.nn.Linear) -> None:
        weight = linear.weight.detach().to(torch.float32, copy=True)
        self._scales = (weight.norm(torch.inf, dim=1) / 127).clamp(min=1e-12).bfloat16()
        self._weight = weight.div_(self._scales[:, None]).round_().clamp_(-127, 127).to(torch.int8)

    @staticmethod
    def suits(module: torch.nn.Module) -> TypeGuard[torch.nn.Linear]:
        """The kernel takes 16 inputs at a time."""
        return isinstance(module, torch.nn.Linear) and module.bias is None and module.in_features % 16 == 0

    def __call__(self, states: Tensor) -> Tensor:
        """`states` has the shape (1, tokens, width)."""
        rows = states[0].bfloat16().contiguous()
        return torch._weight_int8pack_mm(rows, self._weight, self._scales)[None].to(states.dtype)


def _build(encoder: Any) -> Any:
    config, weights = encoder.config, encoder.state_dict()
    graph = OnnxGraph(lambda name: weights[name].float().numpy(), config.to_dict())
    encoded = graph.siglip_layers("states", "", len(encoder.layers))
    return graph.session("states", [1, "patches", config.hidden_size], encoded, torch.get_num_threads())
