"""A BERT, XLM-R or SigLIP checkpoint as an int8 ONNX graph, built in a second and without torch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from models.text.session import MODEL, open_session

FUSED = "com.microsoft"
# Seven bits: without VNNI, x86 sums pairs of 8-bit products in 16 bits, which can overflow.
_WEIGHT_RANGE = 63
_STEP = np.float32(1 / 127)
_ZERO = np.uint8(128)
_GELU_MIN = np.float32(-0.171)  # GELU gives no lower value.


class OnnxGraph:
    def __init__(self, weight: Callable[[str], NDArray[np.float32]], config: dict[str, Any]):
        self.weight = weight
        self.heads = config["num_attention_heads"]
        self.epsilon = config["layer_norm_eps"]
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.matrices: dict[str, NDArray[np.int8]] = {}

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node over named values and constants, and returns the name of its result."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        result = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [result], **attributes))
        return result

    def constant(self, value: Any) -> str:
        name = f"constant_{len(self.constants)}"
        if np.ndim(value) == 2:  # Passed as external data, because an inline tensor is copied four times.
            self.matrices[name] = np.ascontiguousarray(value)
            tensor = TensorProto(name=name, dims=value.shape, data_type=TensorProto.INT8)
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=name)
        else:
            tensor = numpy_helper.from_array(np.asarray(value), name)
        self.constants.append(tensor)
        return name

    def linears(self, x: str, *names: str, peak: str = "") -> list[str]:
        """`peak` is each token's largest magnitude, if the caller has a cheaper way to find it."""
        # Activations are quantised per token. The usual single scale for the whole batch doubles the
        # error, and makes a post's score depend on the other posts in its batch.
        step = self.op("Mul", peak or self.op("ReduceMax", self.op("Abs", x), [-1]), _STEP)
        weights = {name: self.weight(f"{name}.weight") for name in names}
        zeros, width = self.op("Expand", _ZERO, self.op("Shape", step)), weights[names[0]].shape[1]
        small = self.op("QuantizeLinear", x, step, zeros, axis=-1, block_size=width)
        results = []
        for name, weight in weights.items():
            scale = np.abs(weight).max(axis=1) / _WEIGHT_RANGE
            rounded = np.rint(weight / scale[:, None]).astype(np.int8).T
            product = self.op(
                "MatMulIntegerToFloat", small, rounded, np.float32(1), scale, _ZERO, domain=FUSED
            )
            results.append(self.op("Add", self.op("Mul", product, step), self.weight(f"{name}.bias")))
        return results

    def mlp(self, x: str, up: str, down: str, approximate: str = "none") -> str:
        wide = self.op("Gelu", *self.linears(x, up), approximate=approximate)
        peak = self.op("Max", self.op("ReduceMax", wide, [-1]), -_GELU_MIN)
        return self.linears(wide, down, peak=peak)[0]

    def layer_norm(self, x: str, name: str) -> str:
        gain, bias = (self.weight(f"{name}.{part}") for part in ("weight", "bias"))
        return self.op("LayerNormalization", x, gain, bias, epsilon=self.epsilon)

    def norm(self, x: str, name: str) -> str:
        return self.layer_norm(x, f"{name}.LayerNorm")

    def layer(self, x: str, name: str) -> str:
        parts = self.linears(x, *(f"{name}.attention.self.{part}" for part in ("query", "key", "value")))
        # This kernel is the faster one on a post's few tokens, and `MultiHeadAttention` on a thousand.
        attended = self.op("Attention", *parts, q_num_heads=self.heads, kv_num_heads=self.heads)
        [update] = self.linears(attended, f"{name}.attention.output.dense")
        x = self.norm(self.op("Add", x, update), f"{name}.attention.output")
        update = self.mlp(x, f"{name}.intermediate.dense", f"{name}.output.dense")
        return self.norm(self.op("Add", x, update), f"{name}.output")

    def siglip_layers(self, x: str, prefix: str, count: int) -> str:
        """Unlike BERT's, these layers normalise before each block. SmolVLM's vision encoder has them too."""
        for name in (f"{prefix}layers.{index}" for index in range(count)):
            normed = self.layer_norm(x, f"{name}.layer_norm1")
            parts = self.linears(normed, *(f"{name}.self_attn.{part}_proj" for part in "qkv"))
            attended = self.op("MultiHeadAttention", *parts, num_heads=self.heads, domain=FUSED)
            x = self.op("Add", x, *self.linears(attended, f"{name}.self_attn.out_proj"))
            x = self.siglip_mlp(x, f"{name}.layer_norm2", f"{name}.mlp")
        return x

    def siglip_mlp(self, x: str, norm: str, name: str) -> str:
        return self.op("Add", x, self.mlp(self.layer_norm(x, norm), f"{name}.fc1", f"{name}.fc2", "tanh"))

    def session(self, first: str, shape: list[int | str], last: str, threads: int) -> Any:
        return open_session(self.export(first, shape, last), threads)

    def export(self, first: str, shape: list[int | str], last: str) -> dict[str, NDArray[np.int8]]:
        """The graph whose input is named `first` and whose output is named `last`, and its weights."""
        body = helper.make_graph(
            self.nodes,
            "encoder",
            [helper.make_tensor_value_info(first, TensorProto.FLOAT, shape)],
            [helper.make_tensor_value_info(last, TensorProto.FLOAT, None)],
            self.constants,
        )
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid(FUSED, 1)]
        model = helper.make_model(body, ir_version=11, opset_imports=opsets)
        return self.matrices | {MODEL: np.frombuffer(model.SerializeToString(), np.int8)}


def build(
    weight: Callable[[str], NDArray[np.float32]], config: dict[str, Any], layers: Sequence[int]
) -> dict[str, NDArray[np.int8]]:
    """A graph from `embedded` tokens (batch, length, width; no padding) to the states after `layers`."""
    graph = OnnxGraph(weight, config)
    states = [graph.norm("embedded", "embeddings")]
    for index in range(max(layers)):
        states.append(graph.layer(states[-1], f"encoder.layer.{index}"))
    joined = graph.op("Concat", *(states[layer] for layer in layers), axis=-1)
    return graph.export("embedded", ["batch", "length", config["hidden_size"]], joined)
