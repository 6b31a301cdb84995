"""Runs the PP-OCR models that the RapidOCR package holds."""

from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from models.hub import loading
from models.media.ocr.boxes import Pixels

# Reusing memory between calls saves a fifth of the time. After a larger input than this, it is given back.
MAX_KEPT_PIXELS = 300_000


class OcrNetwork:
    """A call uses one core and releases the GIL, so that many threads can share it."""

    def __init__(self, name: str) -> None:
        file = Path(str(distribution("rapidocr").locate_file(f"rapidocr/models/{name}.onnx")))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        with loading(str(file.parent)):
            self._session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def __call__(self, rgb: Pixels) -> NDArray[np.float32]:
        bgr = np.ascontiguousarray(rgb.transpose(2, 0, 1)[None, ::-1], np.float32)
        options = onnxruntime.RunOptions()
        if bgr[0, 0].size > MAX_KEPT_PIXELS:
            options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        return np.asarray(self._session.run(None, {"x": bgr / 127.5 - 1}, options)[0][0])
