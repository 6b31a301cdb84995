"""What the packed path can do beyond packing. Each is optional, so that a check can leave it out."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from itertools import groupby
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface
from transformers.modeling_layers import GradientCheckpointingLayer

Shortcut = Literal["frames", "ragged", "compiled", "graphs", "int8"]
Swap = tuple[torch.nn.Module, str, Any]
"""A module, the name of an attribute, and what stands in for that."""

FRAMES = "skysieve_flash"  # Qwen's tower hands over all frames at once only if the name has this word.


def offered(model: Any, *, int8: bool) -> list[Shortcut]:
    """Those that suit this model on this device."""
    family, gpu, bf16 = model.config.model_type, model.device.type == "cuda", model.dtype == torch.bfloat16
    suits: dict[Shortcut, bool] = {
        "frames": family == "qwen3_vl",
        "ragged": gpu and bf16,
        "compiled": gpu,
        "graphs": gpu,
        "int8": int8 and family == "smolvlm" and not gpu and not bf16,
    }
    return [name for name, suited in suits.items() if suited]


class Optimizations:
    """Parts of the model are swapped for one pass at a time. For anyone else it stays the stock model."""

    def __init__(self, model: Any, names: Collection[Shortcut]) -> None:
        self.names = list(names)
        self.checked = False
        self._exact = _batched_frames(model) if "frames" in names else []
        self._exact += _compiled(model) if "compiled" in names else []
        self._rough: list[Swap] = []
        if "int8" in names:
            from models.engine.int8 import Int8Encoder

            encoder = model.get_encoder("image").encoder
            self._rough = [(encoder, "forward", Int8Encoder(encoder))]

    def __contains__(self, name: Shortcut) -> bool:
        return name in self.names

    @contextmanager
    def taken(self, *, exact: bool) -> Iterator[None]:
        with ExitStack() as stack:
            if self.checked and "compiled" in self:
                # A shape that needs another kernel runs uncompiled, since nothing would check that kernel.
                stack.enter_context(torch.compiler.set_stance("eager_on_recompile"))
            for module, name, stand_in in self._exact if exact else self._exact + self._rough:
                own = vars(module)
                if name in own:
                    stack.callback(own.__setitem__, name, own[name])
                else:
                    stack.callback(own.pop, name)
                own[name] = stand_in
            yield


def _compiled(model: Any) -> list[Swap]:
    """Norms, MLPs and vision blocks. Those of one class share their kernels."""
    parts = [part for part in model.get_decoder().modules() if type(part).__name__.endswith(("Norm", "MLP"))]
    if hasattr(model.config, "vision_config"):
        tower = model.get_encoder("image")
        parts += [part for part in tower.modules() if isinstance(part, GradientCheckpointingLayer)]
    return [(part, "forward", torch.compile(part.forward, dynamic=True)) for part in parts]


class _Runs:
    """Attention within each frame, with neighbours of one size in one batch."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self._runs = [(len(list(run)), length) for length, run in groupby(lengths)]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        results, start = [], 0
        for frames, length in self._runs:
            end = start + frames * length
            batch = [t[0, :, start:end].unflatten(1, (frames, length)) for t in (query, key, value)]
            queries, keys, values = (tensor.transpose(0, 1) for tensor in batch)
            result = scaled_dot_product_attention(queries, keys, values, scale=scale)
            results.append(result.transpose(1, 2).flatten(0, 1))
            start = end
        return torch.cat(results)[None]


def _batched_frames(model: Any) -> list[Swap]:
    """Stock attention loops over frames, and waits for the device in every block to learn their sizes."""
    tower = model.get_encoder("image")
    forward, config = tower.forward, copy(tower.config)
    config._attn_implementation = FRAMES

    def see(pixels: Tensor, grid_thw: Tensor, **_: Any) -> Any:
        lengths = [height * width for frames, height, width in grid_thw.tolist() for _ in range(frames)]
        return forward(pixels, grid_thw, return_dict=True, max_seqlen=max(lengths), runs=_Runs(lengths))

    return [(tower, "forward", see), *((block.attn, "config", config) for block in tower.blocks)]


def _attend_to_frames(
    module: Any, query: Tensor, key: Tensor, value: Tensor, *, scaling: float, runs: _Runs, **_: Any
) -> tuple[Tensor, None]:
    return runs(query, key, value, scaling), None


# Compiled with its block, it would need another kernel for each mix of sizes.
AttentionInterface.register(FRAMES, torch.compiler.disable(_attend_to_frames))
