"""One registry polls the database, and gives every stage a consistent snapshot of what can change."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from models.policy import LabelPolicy, Policy
from streams.storage.kv import VersionedKV
from workers.registry import heads, shedding, trend_heads
from workers.registry.policies import Policies

if TYPE_CHECKING:
    from models.judges.precedents import Precedents
    from workers.registry.precedents import PrecedentIndex

T = TypeVar("T")


@dataclass(frozen=True)
class Snapshot:
    policy: Policy
    heads: Callable[[], heads.Heads]  # Decoded on the first call, because most pools never need them.
    trend_heads: trend_heads.TrendHeads
    shed: frozenset[str]

    @property
    def labels(self) -> dict[str, LabelPolicy]:
        """The policy's labels, and those that only a live trend head has, with a stock definition."""
        taught = sorted({head.label for head in self.trend_heads.live} - self.policy.labels.keys())
        stock = "The post resembles examples that this labeler's moderators marked as {}."
        return self.policy.labels | {v: LabelPolicy(definition=stock.format(v), severity=1) for v in taught}


class Registry:
    """Safe to share between threads."""

    def __init__(
        self, kv: VersionedKV, policy: Policy, heads_folder: Path | None = None, *, evaluating: bool = False
    ) -> None:
        """`policy` holds while none is applied. `heads_folder` takes the place of the promoted heads.

        With `evaluating`, no precedent with a post's own words is found for it, as that would be its answer.
        """
        self.policies = Policies(kv)
        self._kv, self._own_policy, self._lock = kv, policy, threading.Lock()
        self._heads = _Mirror(kv, heads.LIVE, lambda own: cache(partial(heads.load, own, heads_folder)))
        self._trend_heads = _Mirror(kv, trend_heads.PREFIX, trend_heads.TrendHeads.decode)
        self._shed = _Mirror(kv, shedding.PREFIX, shedding.decode)
        self._evaluating = evaluating
        self._precedents: PrecedentIndex | None = None
        self._latest: tuple[int, Snapshot] | None = None

    def snapshot(self) -> Snapshot:
        """Costs one small query if nothing has changed."""
        with self._lock:
            version = self._kv.version()
            if not self._latest or self._latest[0] != version:
                if self._precedents:
                    self._precedents.update()
                policy = self.policies.applied() or self._own_policy
                now = Snapshot(policy, self._heads.get(), self._trend_heads.get(), self._shed.get())
                self._latest = version, now
            return self._latest[1]

    def precedents(self) -> Precedents:
        """The search index. It is too large to copy, so each `snapshot` brings it up to date in place."""
        from workers.registry.precedents import PrecedentIndex

        with self._lock:
            self._precedents = self._precedents or PrecedentIndex(self._kv, strict=self._evaluating)
            return self._precedents.index


class _Mirror(Generic[T]):
    """A decoded copy of the values under one prefix. It stays the same object until one of them changes."""

    def __init__(self, kv: VersionedKV, prefix: str, decode: Callable[[Mapping[str, bytes]], T]) -> None:
        self._feed, self._decode = kv.changes(prefix), decode
        self._values: dict[str, bytes] = {}
        self._decoded: T | None = None

    def get(self) -> T:
        if changed := self._feed.poll():
            self._values = {key: value for key, value in {**self._values, **changed}.items() if value}
            self._decoded = None
        if self._decoded is None:
            self._decoded = self._decode(self._values)
        return self._decoded
