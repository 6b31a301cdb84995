"""Decides which requests the model reads or continues next. It touches no tensor."""

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Request:
    """An encoded prompt, and its answer so far."""

    prefix: tuple[int, ...]
    tokens: list[int]
    media: Mapping[str, Any] = field(default_factory=dict)
    max_tokens: int = 0
    output: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Limits:
    max_num_batched_tokens: int
    """Prompt tokens read in one forward pass."""
    cache_tokens: int
    """Keys and values held for the answers being written: a row each, as wide as the widest."""
    rows: int
    """Requests under way at once."""


@dataclass(frozen=True)
class Cost:
    """What a request takes of `Limits.max_num_batched_tokens`, and the width of its row."""

    reads: int
    holds: int


class Scheduler:
    """First come, first served. A request that exceeds a limit by itself runs alone."""

    def __init__(self, limits: Limits, stop: Collection[int]) -> None:
        self.running: list[Request] = []
        self._limits = limits
        self._stop = stop
        self._waiting: deque[Request] = deque()
        self._costs: dict[Request, Cost] = {}

    @property
    def idle(self) -> bool:
        return not self._costs

    @property
    def wants_more(self) -> bool:
        """Whether the waiting requests would leave the next pass short."""
        reads = sum(self._costs[request].reads for request in self._waiting)
        return reads < self._limits.max_num_batched_tokens and len(self._waiting) < self._limits.rows

    def add(self, request: Request, cost: Cost) -> None:
        self._waiting.append(request)
        self._costs[request] = cost

    def admit(self) -> list[Request]:
        """Append to `running` the requests of the next pass. With none, `running` should advance a token."""
        admitted: list[Request] = []
        reads = 0
        width = max((self._costs[request].holds for request in self.running), default=0)
        while self._waiting:
            cost = self._costs[self._waiting[0]]
            reads, width, rows = reads + cost.reads, max(width, cost.holds), len(self.running) + 1
            if self.running and (rows > self._limits.rows or rows * width > self._limits.cache_tokens):
                break
            if admitted and reads > self._limits.max_num_batched_tokens:
                break
            admitted.append(self._waiting.popleft())
            self.running.append(admitted[-1])
        return admitted

    def record(self, requests: Sequence[Request], tokens: Sequence[Sequence[int]]) -> list[Request]:
        """Add new tokens to each answer, then remove and return the requests that are finished."""
        finished = [
            request for request, new in zip(requests, tokens, strict=True) if self._extend(request, new)
        ]
        for request in finished:
            # The last row fills the gap, so that the cache stays dense for one copy.
            self.running[self.running.index(request)] = self.running[-1]
            self.running.pop()
            del self._costs[request]
        return finished

    def _extend(self, request: Request, tokens: Sequence[int]) -> bool:
        for token in tokens:
            if token in self._stop:
                return True
            request.output.append(token)
        return len(request.output) >= request.max_tokens
