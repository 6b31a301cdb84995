"""SigLIP's vision tower on a CPU, as an int8 ONNX graph. It needs no torch."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from models.hub import loading, model_file
from models.media.model_names import HUB_REVISIONS
from models.parallel import parallel_map
from models.text.encoder import Floats
from models.text.graph import FUSED, OnnxGraph

# A checkpoint's configuration leaves out what equals these.
DEFAULTS = {"image_size": 224, "num_hidden_layers": 12, "num_attention_heads": 12, "layer_norm_eps": 1e-6}


class Int8VisionTower:
    """Each picture runs on one core, so its vector does not depend on the rest of its batch."""

    def __init__(self, name: str) -> None:
        revision = HUB_REVISIONS.get(name)
        with loading(name, revision):
            stated = json.loads(model_file(name, "config.json", revision).read_bytes())
            config = DEFAULTS | stated.get("vision_config", stated)
            graph = OnnxGraph(_Checkpoint(model_file(name, "model.safetensors", revision)).weight, config)
            self.side: int = config["image_size"]
            self.width = len(graph.weight("post_layernorm.bias"))
            states = graph.siglip_layers(_patches(graph, "pixels"), "encoder.", config["num_hidden_layers"])
            pooled = _attention_pool(graph, graph.layer_norm(states, "post_layernorm"))
            self._session = graph.session("pixels", [1, 3, self.side, self.side], pooled, threads=1)

    def embed(self, squares: Iterable[NDArray[np.uint8]]) -> Iterator[Floats]:
        return parallel_map(self._embed, squares)

    def _embed(self, square: NDArray[np.uint8]) -> Floats:
        pixels = square.transpose(2, 0, 1)[None].astype(np.float32) / 127.5 - 1
        return np.ravel(self._session.run(None, {"pixels": pixels})[0])


class _Checkpoint:
    def __init__(self, path: Path) -> None:
        file: Any = safe_open(path, "np")
        self._tensor = file.get_tensor
        self._names = {name.removeprefix("vision_model."): name for name in file.keys()}  # noqa: SIM118

    def weight(self, name: str) -> Floats:
        """The pooling head stores its three projections as one tensor, which is split here."""
        if name not in self._names:
            projection, part = name.split(".")[-2:]
            joined = self.weight(f"head.attention.in_proj_{part}")
            return np.split(joined, 3)["qkv".index(projection[0])]
        return np.asarray(self._tensor(self._names[name]), np.float32)


def _patches(graph: OnnxGraph, pixels: str) -> str:
    kernel, bias = (graph.weight(f"embeddings.patch_embedding.{part}") for part in ("weight", "bias"))
    grid = graph.op("Conv", pixels, kernel, bias, strides=kernel.shape[2:])
    rows = graph.op("Transpose", graph.op("Reshape", grid, [1, len(bias), -1]), perm=[0, 2, 1])
    return graph.op("Add", rows, graph.weight("embeddings.position_embedding.weight")[None])


def _attention_pool(graph: OnnxGraph, states: str) -> str:
    probe = graph.constant(graph.weight("head.probe"))
    query = graph.linears(probe, "head.attention.q_proj")
    keys_and_values = graph.linears(states, "head.attention.k_proj", "head.attention.v_proj")
    attended = graph.op("MultiHeadAttention", *query, *keys_and_values, num_heads=graph.heads, domain=FUSED)
    [pooled] = graph.linears(attended, "head.attention.out_proj")
    return graph.siglip_mlp(pooled, "head.layernorm", "head.mlp")
