"""Whisper's encoder as an int8 ONNX graph. CTranslate2's own takes half as long again."""

import json
from typing import Any

import numpy as np
from safetensors import safe_open

from models.hub import model_file
from models.text.encoder import Floats
from models.text.graph import FUSED, OnnxGraph

# Its layers are SigLIP's under other names, except that SigLIP approximates the GELU.
_NAMES = {"layer_norm1": "self_attn_layer_norm", "layer_norm2": "final_layer_norm", "mlp.": ""}


def build_encoder(name: str, threads: int) -> Any:
    """Return a session from the log-mel `features` of one window, of any length, to the encoder's states."""
    config = json.loads(model_file(name, "config.json").read_bytes())
    checkpoint: Any = safe_open(model_file(name, "model.safetensors"), "np")

    def weight(key: str) -> Floats:
        if key.endswith("k_proj.bias"):  # Keys have none.
            return np.zeros(config["d_model"], np.float32)
        for ours, theirs in _NAMES.items():
            key = key.replace(ours, theirs)
        return np.asarray(checkpoint.get_tensor(f"model.encoder.{key}"), np.float32)

    heads = config["encoder_attention_heads"]
    graph, x = OnnxGraph(weight, {"num_attention_heads": heads, "layer_norm_eps": 1e-5}), "features"
    for stride in (1, 2):
        kernel, bias = (weight(f"conv{stride}.{part}") for part in ("weight", "bias"))
        x = graph.op("Gelu", graph.op("Conv", x, kernel, bias, strides=[stride], pads=[1, 1]), domain=FUSED)
    length = graph.op("Shape", x, start=2)
    positions = graph.op("Slice", weight("embed_positions.weight")[None], [0], length, [1])
    x = graph.op("Add", graph.op("Transpose", x, perm=[0, 2, 1]), positions)
    encoded = graph.layer_norm(graph.siglip_layers(x, "", config["encoder_layers"]), "layer_norm")
    return graph.session("features", [1, config["num_mel_bins"], "frames"], encoded, threads)
