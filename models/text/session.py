"""Runs an int8 graph with ONNX Runtime."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

MODEL = "model"  # The array that holds the serialised graph. The others are its weight matrices.


def open_session(arrays: Mapping[str, NDArray[np.int8]], threads: int) -> Any:
    """`arrays` is what `OnnxGraph.export` gives."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_mem_pattern = False  # It plans memory for each input shape, and shapes seldom repeat.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Pools share cores.
    names = [name for name in arrays if name != MODEL]
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(arrays[name]) for name in names]
    options.add_external_initializers(names, values)  # The session makes its own copy.
    return onnxruntime.InferenceSession(
        arrays[MODEL].tobytes(),
        options,
        ["CPUExecutionProvider"],
        # These fused kernels are slower than their parts.
        disabled_optimizers=["SkipLayerNormFusion", "BiasGeluFusion"],
    )
