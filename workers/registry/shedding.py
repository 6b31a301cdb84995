"""The loads that an operator has switched off with `skysieve shed`."""

from collections.abc import Iterable

from streams.storage.kv import VersionedKV

PREFIX = "shed/"


def decode(keys: Iterable[str]) -> frozenset[str]:
    return frozenset(key.removeprefix(PREFIX) for key in keys)


def shed_loads(kv: VersionedKV) -> list[str]:
    return sorted(decode(kv.under(PREFIX)))


def set_shed(kv: VersionedKV, loads: Iterable[str], *, shed: bool) -> None:
    kv.update({PREFIX + load: b"shed" if shed else None for load in loads})
