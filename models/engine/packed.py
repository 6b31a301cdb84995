"""The fast runner: the prefix is computed and stored once, and requests are packed without padding."""

from collections.abc import Collection, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

import structlog
import torch
from torch import Tensor

from models.engine import attention
from models.engine.attention import AttentionMetadata, Sequences
from models.engine.graphs import GraphRunner, GraphsByBatchSize
from models.engine.optimizations import Optimization, Optimizations
from models.engine.runner import CACHED_PREFIXES, FALLING_BACK, pixels
from models.engine.scheduler import Cost, Limits, Request

FAMILIES = ("llama", "qwen3_vl", "smolvlm")
"""Models in which tokens interact only through attention, and every layer has full causal attention."""
log = structlog.get_logger()


class PackedRunner:
    """The KV cache is one tensor that is never reallocated, so the CUDA graphs over it stay valid."""

    def __init__(self, model: Any, limits: Limits, optimizations: Collection[Optimization] = ()) -> None:
        self.model = model
        self.optimizations = Optimizations(model, optimizations)
        self._config = model.config.get_text_config()
        self._cache = self._new_cache(limits.cache_tokens)
        self._kernel = attention.flash_varlen if "ragged" in optimizations else attention.looped_varlen
        self._prefix = lru_cache(maxsize=CACHED_PREFIXES)(self._prefill_prefix)
        self._graph_runner = None
        if "graphs" in self.optimizations.names:
            self._graph_runner = GraphRunner(
                self._cache.new_empty(limits.max_num_seqs, self._config.vocab_size)
            )
        model.get_decoder().set_attn_implementation(attention.NAME)

    @property
    def features(self) -> list[str]:
        return ["packed", *self.optimizations.names]

    def cost(self, request: Request) -> Cost:
        """To count the vision tower's work, every `hidden_size` pixel values count as one more token."""
        pixel_values = request.media["pixel_values"].numel() if request.media else 0
        cache_tokens = len(request.tokens) + request.max_tokens if request.max_tokens else 0
        if cache_tokens > (capacity := self._cache.shape[2]):
            raise ValueError(f"{cache_tokens} tokens are more than the KV cache's {capacity}")
        return Cost(len(request.tokens) + pixel_values // self._config.hidden_size, cache_tokens)

    def generate_step(self, requests: Sequence[Request]) -> list[list[int]]:
        logits = self.decode_step(requests) if requests[0].output else self.prefill(requests)
        return logits.max(1, keepdim=True).indices.tolist()  # On a CPU, `argmax` is slower.

    def prefill(self, requests: Sequence[Request]) -> Tensor:
        prefix, _ = self._prefix(requests[0].prefix)
        return self._prefill(requests, prefix, self._cache)

    def decode_step(self, requests: Sequence[Request]) -> Tensor:
        """Return the logits that follow the last token of each request's output."""
        prefix, graphs = self._prefix(requests[0].prefix)
        rows = [
            (r.output[-1], r.last_position + len(r.output), r.slots.start, len(r.tokens) + len(r.output))
            for r in requests
        ]
        if self._graph_runner:
            try:
                return self._graph_runner.run(graphs, partial(self._decode, prefix), rows)
            except torch.OutOfMemoryError:
                pass  # A new graph needs memory of its own, which the eager step below does not.
            except RuntimeError as failure:
                log.warning(FALLING_BACK, path="graphs", reason=repr(failure))
                self.optimizations.names.remove("graphs")
                self._graph_runner = None
        return self._decode(prefix, torch.tensor(rows, device=self.model.device))

    def clear_prefixes(self) -> None:
        self._prefix.cache_clear()

    def _prefill_prefix(self, tokens: tuple[int, ...]) -> tuple[Tensor | None, GraphsByBatchSize]:
        """Graphs hold the address of the prefix's keys and values, so they are cached together."""
        if not tokens:
            return None, {}
        cache = self._new_cache(len(tokens))
        self._prefill([Request((), list(tokens), slots=range(len(tokens)))], None, cache)
        return cache, {}

    def _prefill(self, requests: Sequence[Request], prefix: Tensor | None, cache: Tensor) -> Tensor:
        on_device = partial(torch.tensor, device=self.model.device)
        lengths = [len(request.tokens) for request in requests]
        bounds = on_device([0, *accumulate(lengths)], dtype=torch.int32)
        sequences = Sequences(bounds, bounds, max(lengths), max(lengths), causal=True)
        slots = [slot for request in requests for slot in request.slots[: len(request.tokens)]]
        positions = [self._positions(request) for request in requests]
        for request, own in zip(requests, positions, strict=True):
            request.last_position = int(own.max())
        with self.optimizations.applied("prefill" if requests[0].max_tokens else "verdict"):
            return self._forward(
                on_device([token for request in requests for token in request.tokens]),
                torch.cat(positions, -1).to(self.model.device),
                AttentionMetadata(
                    self._kernel, sequences, prefix, cache, on_device(slots) if slots else None
                ),
                logits_to_keep=bounds[1:].long() - 1,
                **pixels(self.model, requests),
            )

    def _decode(self, prefix: Tensor | None, rows: Tensor) -> Tensor:
        """A graph captures this, so it must never copy to or from the host."""
        tokens, positions, starts, lengths = rows.T.contiguous()
        group_size = self._config.num_attention_heads // self._config.num_key_value_heads
        capacity = self._cache.shape[2]
        sequences = Sequences(
            cu_seqlens_q=torch.arange(len(rows) + 1, dtype=torch.int32, device=rows.device) * group_size,
            cu_seqlens_k=torch.nn.functional.pad(starts, (0, 1), value=capacity).int(),
            max_seqlen_q=group_size,
            max_seqlen_k=capacity,
            seqused_k=lengths.int(),
        )
        metadata = AttentionMetadata(self._kernel, sequences, prefix, self._cache, starts + lengths - 1)
        with self.optimizations.applied("decode"):
            return self._forward(tokens, positions[None], metadata)

    def _forward(
        self, tokens: Tensor, positions: Tensor, metadata: AttentionMetadata, **inputs: Any
    ) -> Tensor:
        logits: Tensor = self.model(
            input_ids=tokens[None],
            position_ids=positions,
            # transformers takes a four-dimensional mask as it is, and so does not build one.
            attention_mask=tokens.new_empty(1, 1, 0, 0, dtype=torch.bool),
            use_cache=False,
            metadata=metadata,
            **inputs,
        ).logits
        return logits[0]

    def _positions(self, request: Request) -> Tensor:
        """Position ids continue from the prefix. Qwen's have three axes, where image tokens form a grid."""
        positions = torch.arange(len(request.tokens))[None]
        if rope_index := getattr(self.model.base_model, "get_rope_index", None):
            positions = positions.expand(3, 1, -1)
            if request.media:
                positions, _ = rope_index(
                    torch.tensor([request.tokens]),
                    mm_token_type_ids=request.media["mm_token_type_ids"],
                    image_grid_thw=request.media["image_grid_thw"],
                )
        return positions + len(request.prefix)

    def _new_cache(self, tokens: int) -> Tensor:
        """It needs no zeroing, because attention reads only slots that the same request has written."""
        config = self._config
        shape = config.num_hidden_layers, 2, tokens, config.num_key_value_heads, config.head_dim
        return torch.empty(shape, dtype=self.model.dtype, device=self.model.device)
