"""Stores the live heads of the filter and the classifier, and earlier ones to roll back to."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from models.heads.head import Head, checked, load_heads
from models.media.model_names import FRAME_EMBEDDER
from streams.errors import Misconfigured
from streams.storage.kv import VersionedKV

LIVE = "trained/live"  # Holds each role's safetensors file. Without it, the shipped heads are live.
PAST = "trained/past/"  # Followed by a number. These are the heads that were replaced.
KEPT = 10

Heads = Mapping[str, Head]  # By role: `filter`, and the classifier's `multilingual` and `english`.


def load(stored: Mapping[str, bytes], folder: Path | None) -> Heads:
    return _check_frames(load_heads(folder)) if folder else _decode(stored.get(LIVE))


def promoted_heads(kv: VersionedKV) -> Heads:
    return _decode(kv.get(LIVE))


def promote(kv: VersionedKV, heads: Heads, over: Heads) -> None:
    """`over` are the heads that these were compared with, which must still be live."""
    live, past = kv.get(LIVE), kv.under(PAST)
    if names(_decode(live)) != names(over):
        raise Misconfigured("the live heads changed during this training; train again")
    values: dict[str, bytes | None] = dict.fromkeys(sorted(past)[: 1 - KEPT])
    if live:
        values[f"{PAST}{kv.version():020}"] = live
    files = {role: head.encode() for role, head in heads.items()}
    kv.update(values | {LIVE: msgspec.msgpack.encode(files)})


def roll_back(kv: VersionedKV, *, to_shipped: bool = False) -> None:
    if not kv.get(LIVE):
        raise Misconfigured("the shipped heads are live, so there is nothing to roll back")
    past = kv.under(PAST)
    if to_shipped or not past:
        kv.update(dict.fromkeys([LIVE, *past]))
    else:
        kv.update({LIVE: past[max(past)], max(past): None})


def save_heads(heads: Heads, folder: Path) -> None:
    """Write a folder that the setting `heads` can name."""
    for role, head in heads.items():
        head.save(folder / f"{role}.safetensors")


def names(heads: Heads) -> dict[str, str]:
    return {role: head.name for role, head in heads.items()}


def _decode(value: bytes | None) -> Heads:
    if not value:
        return load_heads()
    files = msgspec.msgpack.decode(value, type=dict[str, bytes])
    try:
        return _check_frames({role: checked(role, Head.decode(content)) for role, content in files.items()})
    except Misconfigured as error:
        raise Misconfigured(f"{error}; run `skysieve heads rollback --all`, and train again") from None


def _check_frames(heads: Heads) -> Heads:
    for role, head in heads.items():
        for adapter in head.meta.adapters:
            if adapter.media and adapter.frame_embedder != FRAME_EMBEDDER:
                raise Misconfigured(
                    f"the {role} head was trained on {adapter.frame_embedder},"
                    f" but frames go to {FRAME_EMBEDDER}"
                )
    return heads
