"""The taught trend heads, as every replica sees them."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from models.trends.head import TrendExample, TrendHead
from streams.errors import Misconfigured
from streams.events import digest
from streams.storage.kv import VersionedKV

PREFIX = "head/"  # A head's key is head/NAME, and each of its examples is at head/NAME/ID.


@dataclass(frozen=True)
class TrendHeads:
    by_name: Mapping[str, TrendHead]
    examples: Mapping[str, list[TrendExample]]

    @classmethod
    def decode(cls, stored: Mapping[str, bytes]) -> "TrendHeads":
        heads, examples = {}, defaultdict(list)
        for key, value in stored.items():
            name, _, example = key.removeprefix(PREFIX).partition("/")
            if example:
                examples[name].append(msgspec.msgpack.decode(value, type=TrendExample))
            else:
                heads[name] = msgspec.msgpack.decode(value, type=TrendHead)
        return cls(heads, {name: examples[name] for name in heads})

    @property
    def live(self) -> list[TrendHead]:
        return [head for head in self.by_name.values() if head.status != "retired"]

    def get(self, name: str, *, even_retired: bool = False) -> TrendHead:
        if not (head := self.by_name.get(name)):
            raise Misconfigured(f"no head is named {name!r}; `skysieve trend list` shows them")
        if head.status == "retired" and not even_retired:
            raise Misconfigured(f"the head {name} is retired; teach it again")
        return head


def save_trend_head(
    kv: VersionedKV, head: TrendHead, examples: Sequence[TrendExample] | None = None
) -> TrendHead:
    """Store a head under a new revision. Examples, if given, replace its old ones."""
    key = PREFIX + head.name
    stored = kv.get(key)
    after = msgspec.msgpack.decode(stored, type=TrendHead).revision if stored else -1
    # The revision comes from the clock, so that two simultaneous commands do not take the same one.
    head = replace(head, revision=max(after + 1, time.time_ns() // 10**6))
    keyed = {f"{key}/{digest(example.uri)}": example for example in examples or ()}
    values: dict[str, bytes | None] = {} if examples is None else dict.fromkeys(kv.under(f"{key}/"))
    values |= {name: msgspec.msgpack.encode(part) for name, part in (keyed | {key: head}).items()}
    kv.update(values, {name: example.uri for name, example in keyed.items()})
    return head
