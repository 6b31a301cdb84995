"""CUDA graphs of the decode step, which replace its thousands of kernel launches with one."""

from collections.abc import Callable, Sequence
from weakref import WeakSet

import torch
from torch import Tensor

from models.device import graph_capture_lock
from models.engine.runner import TOLERANCE, relative_error

GraphsByBatchSize = dict[int, tuple[torch.cuda.CUDAGraph, Tensor]]
"""Each graph with the tensor from which it reads its inputs."""


class GraphRunner:
    """Captures and replays graphs. They all share one memory pool and write to the buffer `logits`."""

    def __init__(self, logits: Tensor) -> None:
        self._logits = logits
        self._stream = torch.cuda.Stream()  # The default stream cannot be captured.
        self._live: WeakSet[torch.cuda.CUDAGraph] = WeakSet()

    def run(
        self, graphs: GraphsByBatchSize, step: Callable[[Tensor], Tensor], rows: Sequence[Sequence[int]]
    ) -> Tensor:
        """Replay the graph for the next batch size up, capturing it first if `graphs` lacks it."""
        size = min(bucket(len(rows)), len(self._logits))
        # The padding repeats the last row, so it only writes the same key and value again.
        padded = torch.tensor([*rows, *[rows[-1]] * (size - len(rows))])
        if size not in graphs:
            inputs = padded.to(self._logits.device)
            graphs[size] = self._capture(lambda: step(inputs), self._logits[:size]), inputs
        graph, inputs = graphs[size]
        inputs.copy_(padded)
        graph.replay()
        return self._logits[: len(rows)].clone()

    def _capture(self, step: Callable[[], Tensor], logits: Tensor) -> torch.cuda.CUDAGraph:
        """Raise `RuntimeError` unless the graph reproduces the result of the step itself."""
        graph, sibling = torch.cuda.CUDAGraph(), next(iter(self._live), None)
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with graph_capture_lock, torch.cuda.stream(self._stream):
                expected = step()  # Libraries initialise themselves on first use, which cannot be captured.
                # In the default error mode, Whisper or SigLIP on another thread would invalidate the capture.
                graph.capture_begin(sibling.pool() if sibling else None, capture_error_mode="thread_local")
                try:
                    logits.copy_(step())
                finally:
                    graph.capture_end()
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)
        logits.zero_()
        graph.replay()
        if not (error := relative_error(logits, expected)) <= TOLERANCE[logits.dtype]:
            raise RuntimeError(f"a graph's logits differ by {error}")
        self._live.add(graph)
        return graph


def bucket(count: int) -> int:
    """Round up by less than a quarter: 1 to 8, then 10, 12, 14, 16, 20, 24 and so on."""
    step = 1 << max(0, count.bit_length() - 3)
    return -(-count // step) * step
