"""The keys and values of the answers being written, in buffers that stay put, and CUDA graphs over them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from threading import get_ident
from typing import Any, NamedTuple

import torch
from torch import Tensor

from models.engine.attention import Keep
from models.engine.runner import TOLERANCE, error


class CapturedGraph(NamedTuple):
    inputs: Tensor
    recording: Any
    logits: Tensor


class KVCache:
    """A row for each answer. The rows in use are the first ones."""

    def __init__(self, prefix: Sequence[Tensor]) -> None:
        self.prefix = prefix  # Held here, since a graph knows only its address.
        self.layers: list[Tensor] = []  # Each is (2, rows, heads, width, head size).
        self.rows = self.width = 0
        self._graphs: dict[int, CapturedGraph] = {}

    def fit(self, rows: int, width: int, spare_tokens: int) -> None:
        """A new shape costs all graphs, so it is a generous one if that is within `spare_tokens`."""
        if rows > self.rows or width > self.width:
            ample = max(self.rows, bucket(rows)), max(self.width, bucket(width))
            self.rows, self.width = ample if ample[0] * ample[1] <= spare_tokens else (rows, width)
            self._graphs.clear()

    def keeper(self, lengths: Mapping[int, int], device: torch.device) -> Keep:
        """Stores prompts of these lengths, each at the start of its row."""
        fresh = torch.tensor(list(lengths), device=device)
        slots = [(row, place) for row, length in lengths.items() for place in range(length)]
        rows, places = torch.tensor(slots, device=device).T

        def keep(layer: int, pair: Tensor) -> None:
            _, heads, _, size = pair.shape
            if layer == len(self.layers):
                self.layers.append(pair.new_zeros(2, 0, heads, 0, size))
            old, shape = self.layers[layer], (2, self.rows, heads, self.width, size)
            if old.shape != shape:
                # A layer at a time, so that the table is never held twice.
                self.layers[layer] = pair.new_zeros(shape)
                kept = old[:, : self.rows, :, : self.width]
                self.layers[layer][:, : kept.shape[1], :, : kept.shape[3]] = kept
            self.layers[layer].index_fill_(1, fresh, 0)  # No mask hides a NaN that another answer left.
            self.layers[layer][:, rows, :, places] = pair.permute(2, 0, 1, 3)

        return keep

    def move(self, moves: Sequence[tuple[int, int]]) -> None:
        if moves:
            sources, targets = torch.tensor(moves, device=self.layers[0].device).T
            for layer in self.layers:
                layer[:, targets] = layer[:, sources]

    def replay(self, step: Callable[[Tensor], Tensor], newest: Sequence[tuple[int, ...]]) -> Tensor:
        """Take a step by the graph of the next batch size up. Its spare inputs write to rows not in use."""
        size = min(bucket(len(newest)), self.rows)
        inputs = torch.tensor([*newest, *[newest[-1]] * (size - len(newest))])
        if size not in self._graphs:
            self._graphs[size] = self._record(step, inputs.to(self.layers[0].device))
        graph = self._graphs[size]
        graph.inputs.copy_(inputs)
        graph.recording.replay()
        return graph.logits[: len(newest)].clone()

    def _record(self, step: Callable[[Tensor], Tensor], inputs: Tensor) -> CapturedGraph:
        """Each graph is checked against the step itself. A step taken twice writes the same twice."""
        sibling = next((graph.recording for graph in self._graphs.values()), None)
        expected, recording, logits = capture(lambda: step(inputs), sibling)
        logits.zero_()
        recording.replay()
        if not (found := error(logits, expected)) <= TOLERANCE[logits.dtype]:
            raise RuntimeError(f"a graph's logits differ by {found}")
        return CapturedGraph(inputs, recording, logits)


def bucket(count: int) -> int:
    """Round up by less than a quarter: 1 to 8, then 10, 12, 14, 16, 20, 24 and so on."""
    step = 1 << max(0, count.bit_length() - 3)
    return -(-count // step) * step


def capture(step: Callable[[], Tensor], sibling: Any) -> tuple[Tensor, Any, Tensor]:
    """Give the step's result, a graph of it that shares a sibling's memory, and where the graph writes."""
    graph, main, side = torch.cuda.CUDAGraph(), torch.cuda.current_stream(), _side_stream(get_ident())
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            expected = step()  # Libraries set themselves up on first use, which cannot be recorded.
            # By default, Whisper or an embedder at work on another thread would spoil the recording.
            graph.capture_begin(sibling.pool() if sibling else None, capture_error_mode="thread_local")
            try:
                result = step()
            finally:
                graph.capture_end()
    finally:
        main.wait_stream(side)
    return expected, graph, result


@cache
def _side_stream(thread: int) -> torch.cuda.Stream:
    """The default stream cannot be recorded, and each new one is given memory of its own."""
    return torch.cuda.Stream()
