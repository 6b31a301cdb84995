"""What the packed runner can do beyond packing. Each is optional, so the start-up check can drop it."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from transformers import AttentionInterface
from transformers.modeling_layers import GradientCheckpointingLayer

from models.engine.attention import Sequences, flash_varlen

Optimization = Literal["frames", "ragged", "compiled", "graphs", "int8"]
Override = tuple[torch.nn.Module, str, Any]
"""A module, the name of one of its attributes, and the value that replaces it."""
Phase = Literal["verdict", "prefill", "decode"]
"""What a forward pass is for. The last two generate text, and only they may be approximate."""

# Qwen's vision tower passes all images in one call only if the implementation's name contains "flash".
VISION_ATTENTION = "skysieve_flash"


def applicable(model: Any, *, int8: bool) -> list[Optimization]:
    """Return the optimizations that suit this model on its device."""
    family, gpu, bf16 = model.config.model_type, model.device.type == "cuda", model.dtype == torch.bfloat16
    suits: dict[Optimization, bool] = {
        "frames": gpu and bf16 and family == "qwen3_vl",
        "ragged": gpu and bf16,
        "compiled": gpu,
        "graphs": gpu and bf16,
        "int8": int8 and family == "smolvlm" and not gpu,
    }
    return [name for name, suited in suits.items() if suited]


class Optimizations:
    """Overrides parts of the model for one forward pass at a time, and otherwise leaves it unchanged."""

    def __init__(self, model: Any, names: Collection[Optimization]) -> None:
        # Without "ragged" a decode step reads from the device, which a graph cannot capture.
        self.names = [name for name in names if name != "graphs" or "ragged" in names]
        self.checked = False
        self._exact = _varlen_vision_tower(model) if "frames" in names else []
        self._exact += _compiled(model) if "compiled" in names else []
        self._approximate = _int8(model) if "int8" in names else {}

    @contextmanager
    def applied(self, phase: Phase) -> Iterator[None]:
        with ExitStack() as stack:
            if self.checked and "compiled" in self.names:
                # A shape that needs a new kernel runs uncompiled, since nothing would check that kernel.
                stack.enter_context(torch.compiler.set_stance("eager_on_recompile"))
            for module, name, value in self._exact + self._approximate.get(phase, []):
                attributes = vars(module)
                if name in attributes:
                    stack.callback(attributes.__setitem__, name, attributes[name])
                else:
                    stack.callback(attributes.pop, name)
                attributes[name] = value
            yield


def _int8(model: Any) -> dict[Phase, list[Override]]:
    from models.engine.int8 import Int8Encoder, Int8Linear

    encoder = model.get_encoder("image").encoder
    parts = [*model.get_decoder().modules(), model.get_output_embeddings()]
    return {
        "prefill": [(encoder, "forward", Int8Encoder(encoder))],
        "decode": [(part, "forward", Int8Linear(part)) for part in parts if Int8Linear.suits(part)],
    }


def _compiled(model: Any) -> list[Override]:
    """Compile norms, MLPs and vision blocks. Modules of the same class share their kernels."""
    parts = [part for part in model.get_decoder().modules() if type(part).__name__.endswith(("Norm", "MLP"))]
    if hasattr(model.config, "vision_config"):
        tower = model.get_encoder("image")
        parts += [part for part in tower.modules() if isinstance(part, GradientCheckpointingLayer)]
    return [(part, "forward", torch.compile(part.forward, dynamic=True)) for part in parts]


def _varlen_vision_tower(model: Any) -> list[Override]:
    """Keep cuDNN out of Qwen's tower, because it builds a new plan for every new size of image.

    Attention becomes one variable-length call. The patch embedding, a convolution whose stride equals its
    kernel, becomes the equivalent matrix product.
    """
    tower = model.get_encoder("image")
    config, convolution = copy(tower.config), tower.patch_embed.proj
    config._attn_implementation = VISION_ATTENTION
    embed = partial(torch.nn.functional.linear, weight=convolution.weight.flatten(1), bias=convolution.bias)
    overrides: list[Override] = [
        (module, "config", config) for module in (tower, *(b.attn for b in tower.blocks))
    ]

    def forward(*inputs: Any, stock: Any = tower.forward, metadata: Any = None, **options: Any) -> Any:
        """Withhold the decoder's `metadata`, or compiled blocks would be valid only for its exact shapes."""
        return stock(*inputs, **options)

    return [*overrides, (tower.patch_embed, "forward", embed), (tower, "forward", forward)]


def _vision_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, *, scaling: float, **flash: Any
) -> tuple[Tensor, None]:
    images = Sequences(
        *(flash[n] for n in ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k"))
    )
    query, key, value = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    return flash_varlen(query, key, value, scaling, images)[0], None


# It is one kernel already, so only the rest of a vision block is compiled.
AttentionInterface.register(VISION_ATTENTION, torch.compiler.disable(_vision_attention))
