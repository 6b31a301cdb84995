"""The precedents that every replica shares."""

from collections.abc import Sequence

import msgspec

from models.judges.base import Item, Judge
from models.judges.precedents import Precedent, Precedents
from streams.events import Ruling
from streams.storage.kv import VersionedKV

PRECEDENTS = "precedent/"  # Their keys in `resources.kv` start with this.

decode_precedent = msgspec.msgpack.Decoder(Precedent).decode


def store_precedents(shared: VersionedKV, precedents: Sequence[Precedent]) -> None:
    """Each is erased with the post that it was made from."""
    keyed = {PRECEDENTS + precedent.id: precedent for precedent in precedents}
    shared.update(
        {key: msgspec.msgpack.encode(precedent) for key, precedent in keyed.items()},
        {key: precedent.uri for key, precedent in keyed.items()},
    )


def stored_precedents(shared: VersionedKV, prefix: str = PRECEDENTS) -> dict[str, Precedent]:
    return {key: decode_precedent(value) for key, value in shared.under(prefix).items()}


class Following:
    """A judge whose precedents are brought up to date before each batch."""

    def __init__(self, judge: Judge, precedents: Precedents, shared: VersionedKV) -> None:
        self.name, self.wants_context, self.blind_to = judge.name, judge.wants_context, judge.blind_to
        self._judge = judge
        self._precedents = precedents
        self._feed = shared.changes(PRECEDENTS)
        self._ids: dict[str, str] = {}  # By key, which a borrowed precedent may take over from another.
        self._update()

    def judge(self, items: Sequence[Item]) -> list[Ruling]:
        self._update()
        return self._judge.judge(items)

    def _update(self) -> None:
        changed = self._feed.poll()
        for key in changed.keys() & self._ids.keys():
            self._precedents.remove(self._ids.pop(key))
        for key, value in changed.items():
            if value:
                precedent = decode_precedent(value)
                self._ids[key] = precedent.id
                self._precedents.put(precedent)
