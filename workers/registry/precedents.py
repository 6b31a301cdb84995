"""The precedents that every replica shares."""

from collections.abc import Collection, Sequence

import msgspec

from models.judges.precedents import Precedent, Precedents
from streams.storage.kv import VersionedKV

PRECEDENTS = "precedent/"  # The prefix of their keys.

decode_precedent = msgspec.msgpack.Decoder(Precedent).decode


def store_precedents(kv: VersionedKV, precedents: Sequence[Precedent]) -> None:
    """Each precedent is erased with the post that it was made from."""
    keyed = {PRECEDENTS + precedent.id: precedent for precedent in precedents}
    # An id is a hash of normalised text, so an earlier release may have stored the same text under another.
    replaced = [
        key
        for precedent in precedents
        for key, value in kv.made_from(precedent.uri, PRECEDENTS).items()
        if not (old := decode_precedent(value)).source and old.text == precedent.text
    ]
    kv.update(
        dict.fromkeys(replaced) | {key: msgspec.msgpack.encode(each) for key, each in keyed.items()},
        {key: precedent.uri for key, precedent in keyed.items()},
    )


def withdraw_precedents(kv: VersionedKV, uri: str, labels: Collection[str]) -> None:
    """Remove our moderators' precedents of this post that a ruling with these labels contradicts."""
    made = {key: decode_precedent(value) for key, value in kv.made_from(uri, PRECEDENTS).items()}
    if wrong := [key for key, each in made.items() if not each.source and set(each.labels) != set(labels)]:
        kv.update(dict.fromkeys(wrong))


def stored_precedents(kv: VersionedKV, prefix: str = PRECEDENTS) -> dict[str, Precedent]:
    return {key: decode_precedent(value) for key, value in kv.under(prefix).items()}


class PrecedentIndex:
    """Keeps a search index in step with the stored precedents."""

    def __init__(self, kv: VersionedKV, *, strict: bool) -> None:
        self.index = Precedents(strict=strict)
        self._feed = kv.changes(PRECEDENTS)
        self._ids: dict[str, str] = {}  # By key, because imported precedents reuse their keys.
        self.update()

    def update(self) -> None:
        changed = self._feed.poll()
        for key in changed.keys() & self._ids.keys():
            self.index.remove(self._ids.pop(key))
        for key, value in changed.items():
            if value:
                precedent = decode_precedent(value)
                self._ids[key] = precedent.id
                self.index.put(precedent)
