"""Continuous batching: decides which requests the model runs next. It touches no tensor."""

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from models.engine.slots import SlotAllocator


class Cost(NamedTuple):
    """What a request takes of `Limits.max_num_batched_tokens` and of `Limits.cache_tokens`."""

    batched_tokens: int
    cache_tokens: int


@dataclass(eq=False)
class Request:
    """An encoded prompt and its answer so far."""

    prefix: tuple[int, ...]
    tokens: list[int]
    media: Mapping[str, Any] = field(default_factory=dict)
    max_tokens: int = 0
    output: list[int] = field(default_factory=list)
    slots: range = range(0)
    """Its part of the KV cache, while it runs."""
    last_position: int = 0
    """The position id of the prompt's last token, which the prefill sets."""


@dataclass(frozen=True)
class Limits:
    max_num_batched_tokens: int
    """Prompt tokens in one forward pass."""
    cache_tokens: int
    """Size of the KV cache, which all callers share."""
    max_num_seqs: int
    """Requests of one call that run at once."""


class Scheduler:
    """Serves one call's requests in order. A request that exceeds a limit by itself runs alone."""

    def __init__(self, limits: Limits, allocator: SlotAllocator, stop_tokens: Collection[int]) -> None:
        self.waiting: deque[tuple[Request, Cost]] = deque()
        self.running: list[Request] = []
        self._max_tokens, self._max_seqs = limits.max_num_batched_tokens, limits.max_num_seqs
        self._allocator = allocator
        self._stop_tokens = stop_tokens
        self._failed_alone: set[Request] = set()

    @property
    def wants_more(self) -> bool:
        """Whether the waiting requests are too few to fill the next prefill."""
        tokens = sum(cost.batched_tokens for _, cost in self.waiting)
        return tokens < self._max_tokens and len(self.waiting) < self._max_seqs

    def next_batch(self) -> list[Request]:
        """Return requests to prefill, which have no output yet, or else those to decode a token for."""
        new = [request for request in self.running if not request.output] or self._admit()
        return (new or self.running)[: self._max_seqs]

    def record(self, batch: Sequence[Request], new_tokens: Sequence[Sequence[int]]) -> None:
        """Append the new tokens to each answer, and remove the requests that are finished."""
        for request, tokens in zip(batch, new_tokens, strict=True):
            request.media = {}  # Pixels are large, and only the prefill needs them.
            end = next((at for at, token in enumerate(tokens) if token in self._stop_tokens), len(tokens))
            request.output += tokens[:end]
            if end < len(tokens) or len(request.output) >= request.max_tokens:
                self.remove(request)

    def record_out_of_memory(self, batch: Sequence[Request]) -> None:
        """Halve the later batches. A request that fails alone twice ends without an answer."""
        if len(batch) > 1:
            self._max_seqs = len(batch) // 2
        elif batch[0] in self._failed_alone:
            batch[0].output.clear()
            self.remove(batch[0])
        else:
            self._failed_alone.add(batch[0])

    def remove(self, request: Request) -> None:
        self.running.remove(request)
        self._allocator.free(request.slots)

    def _admit(self) -> list[Request]:
        admitted: list[Request] = []
        tokens = 0
        while self.waiting and len(self.running) < self._max_seqs:
            request, cost = self.waiting[0]
            tokens += cost.batched_tokens
            if admitted and tokens > self._max_tokens:
                break
            # Only a caller that holds no slots may wait for some, so callers cannot deadlock.
            if (slots := self._allocator.allocate(cost.cache_tokens, wait=not self.running)) is None:
                break
            request.slots = slots
            self.waiting.popleft()
            self.running.append(request)
            admitted.append(request)
        return admitted
