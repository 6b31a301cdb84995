"""The fast path: the prefix is read and held once, and requests are packed without padding."""

from collections.abc import Collection, Sequence
from functools import lru_cache, partial
from typing import Any
from weakref import WeakSet

import structlog
import torch
from torch import Tensor

from models.engine import attention
from models.engine.attention import Cached, Causal, Keep, Own, Ragged
from models.engine.kv_cache import KVCache
from models.engine.optimizations import Optimizations, Shortcut
from models.engine.runner import PREFIXES, STEPPING_DOWN, pixels
from models.engine.scheduler import Cost, Request

FAMILIES = ("llama", "qwen3_vl", "smolvlm")
"""Models in which tokens meet only in attention, and every layer attends causally to all of them."""
log = structlog.get_logger()


class PackedRunner:
    def __init__(self, model: Any, shortcuts: Collection[Shortcut] = ()) -> None:
        self.model = model
        self.shortcuts = Optimizations(model, shortcuts)
        self._kept: dict[tuple[int, ...], KVCache] = {}  # Tables that have graphs, the last used last.
        self._writers: WeakSet[PackedDecodeState] = WeakSet()
        self._prefix = lru_cache(maxsize=PREFIXES)(self._read_prefix)
        model.get_decoder().set_attn_implementation(attention.NAME)

    def cost(self, request: Request) -> Cost:
        """The vision tower's work counts too: pixels weigh as much as tokens that hold as many numbers."""
        numbers = request.media["pixel_values"].numel() if request.media else 0
        seen = numbers // self.model.get_input_embeddings().embedding_dim
        return Cost(len(request.tokens) + seen, len(request.tokens) + request.max_tokens)

    def read(self, requests: Sequence[Request], keep: Keep | None = None) -> Tensor:
        device = self.model.device
        lengths = [len(request.tokens) for request in requests]
        return self._forward(
            torch.tensor([token for request in requests for token in request.tokens]),
            torch.cat([self.positions(request) for request in requests], -1),
            self._causal(lengths, keep),
            self._prefix(requests[0].prefix),
            exact=keep is None,
            logits_to_keep=torch.tensor(lengths, device=device).cumsum(0) - 1,
            **pixels(self.model, requests),
        )

    def advance(self, table: KVCache, newest: Sequence[tuple[int, int, int]]) -> Tensor:
        """Give the logits that follow each row's newest token, from that, its position and its place."""
        if "graphs" in self.shortcuts:
            try:
                return table.replay(partial(self.step, table, table.width), newest)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as failure:
                log.warning(STEPPING_DOWN, path="graphs", reason=repr(failure))
                self.shortcuts.names.remove("graphs")
                self.release()
        width = max(place for _, _, place in newest) + 1
        return self.step(table, width, torch.tensor(newest, device=self.model.device))

    def step(self, table: KVCache, width: int, newest: Tensor) -> Tensor:
        """What a graph records: its shapes follow from those of its arguments, and it awaits nothing."""
        tokens, positions, places = newest.T.contiguous()
        own = Cached(table.layers, places, width, ragged="ragged" in self.shortcuts)
        return self._forward(tokens, positions[None], own, table.prefix)

    def writer(self, cache_tokens: int = 0) -> "PackedDecodeState":
        return PackedDecodeState(self, cache_tokens if "graphs" in self.shortcuts else 0)

    def lend(self, writer: "PackedDecodeState", prefix: tuple[int, ...]) -> KVCache:
        """An earlier call's table comes with its graphs, which cost several steps each to record."""
        table = self._kept.pop(prefix, None)
        if not table or any(other.table is table for other in self._writers):
            table = KVCache(self._prefix(prefix))
        self._kept[prefix] = table
        self._writers.add(writer)
        return table

    def release(self, down_to: int = 0) -> None:
        while len(self._kept) > PREFIXES or sum(t.rows * t.width for t in self._kept.values()) > down_to:
            del self._kept[next(iter(self._kept))]

    def positions(self, request: Request) -> Tensor:
        """They continue from the prefix. Qwen's have three axes, and an image takes fewer than its tokens."""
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

    def _read_prefix(self, prefix: tuple[int, ...]) -> list[Tensor]:
        layers: list[Tensor] = []
        if prefix:
            own = self._causal([len(prefix)], lambda _, pair: layers.append(pair))
            self._forward(torch.tensor(prefix), torch.arange(len(prefix))[None], own, [], logits_to_keep=1)
        return layers

    def _causal(self, lengths: Sequence[int], keep: Keep | None) -> Own:
        return (Ragged if "ragged" in self.shortcuts else Causal)(lengths, self.model.device, keep)

    def _forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        own: Own,
        prefix: Sequence[Tensor],
        *,
        exact: bool = True,
        **inputs: Any,
    ) -> Tensor:
        device = self.model.device
        with self.shortcuts.taken(exact=exact):
            logits: Tensor = self.model(
                input_ids=tokens[None].to(device),
                position_ids=positions.to(device),
                # A mask of four dimensions counts as ready-made, which keeps the model from building one.
                attention_mask=torch.empty(1, 1, 0, 0, dtype=torch.bool, device=device),
                use_cache=False,
                own=own,
                prefix=prefix,
                **inputs,
            ).logits
        return logits[0]


class PackedDecodeState:
    """Keeps a row of the table for each running request, in the scheduler's order."""

    def __init__(self, runner: PackedRunner, spare_tokens: int) -> None:
        self.table: KVCache | None = None
        self._runner = runner
        self._spare_tokens = spare_tokens
        self._rows: dict[Request, int] = {}
        self._last_position: dict[Request, int] = {}

    def __call__(self, admitted: Sequence[Request], running: Sequence[Request]) -> list[list[int]]:
        return self.logits(admitted, running).argmax(1, keepdim=True).tolist()

    def logits(self, admitted: Sequence[Request], running: Sequence[Request]) -> Tensor:
        runner = self._runner
        table = self.table = self.table or runner.lend(self, running[0].prefix)
        before, self._rows = self._rows, {request: row for row, request in enumerate(running)}
        table.move([(before[r], row) for r, row in self._rows.items() if before.get(r, row) != row])
        if not admitted:
            return runner.advance(table, [self._newest(request) for request in running])
        table.fit(len(running), max(len(r.tokens) + r.max_tokens for r in running), self._spare_tokens)
        runner.release(down_to=self._spare_tokens)
        self._last_position |= {request: int(runner.positions(request).max()) for request in admitted}
        lengths = {self._rows[request]: len(request.tokens) for request in admitted}
        return runner.read(admitted, table.keeper(lengths, runner.model.device))

    def _newest(self, request: Request) -> tuple[int, int, int]:
        written = len(request.output)
        return request.output[-1], self._last_position[request] + written, len(request.tokens) + written - 1
