"""The filter's and the classifier's heads: which are live, on every replica, and which were before."""

from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryFile

import msgspec

from models.heads.head import Head, checked, load_heads
from models.media.model_names import model_names
from streams.errors import Misconfigured
from streams.storage.kv import VersionedKV
from workers.runtime.resources import Resources

LIVE = "trained/live"  # In `resources.kv`: each role's safetensors file. Without it, the shipped ones.
PAST = "trained/past/"  # And a number: those that were replaced.
KEPT = 10
FRAMES = model_names("cpu", "")["frames"]  # The same in every profile.


def live_heads(resources: Resources) -> Mapping[str, Head]:
    """What judges now, by role: `filter`, and the classifier's `multilingual` and `english`."""
    if folder := resources.settings.heads:
        return _fitting(load_heads(folder))
    return promoted_heads(resources.kv)


def promoted_heads(shared: VersionedKV) -> Mapping[str, Head]:
    return _decode(shared.get(LIVE))


class Promotions:
    """Tells a pool when to load `live_heads` again. Make it before the first load, so as to miss none."""

    def __init__(self, resources: Resources) -> None:
        self._feed = resources.kv.changes(LIVE)
        self._feed.poll()
        self._pending = False

    def follow(self, reload: Callable[[], None]) -> None:
        """If `reload` fails, as while the database is away, it is called again the next time."""
        self._pending |= bool(self._feed.poll())
        if self._pending:
            reload()
            self._pending = False


def promote(shared: VersionedKV, heads: Mapping[str, Head], over: Mapping[str, Head]) -> None:
    """`over` are the heads that these were compared with, which must still be live."""
    live, past = shared.get(LIVE), shared.under(PAST)
    if names(_decode(live)) != names(over):
        raise Misconfigured("the live heads changed during this training; train again")
    values: dict[str, bytes | None] = dict.fromkeys(sorted(past)[: 1 - KEPT])
    if live:
        values[f"{PAST}{shared.version():020}"] = live
    files = {role: head.encode() for role, head in heads.items()}
    shared.update(values | {LIVE: msgspec.msgpack.encode(files)})


def roll_back(shared: VersionedKV, *, to_shipped: bool = False) -> None:
    if not shared.get(LIVE):
        raise Misconfigured("the shipped heads are live, so there is nothing to roll back")
    past = shared.under(PAST)
    if to_shipped or not past:
        shared.update(dict.fromkeys([LIVE, *past]))
    else:
        shared.update({LIVE: past[max(past)], max(past): None})


def check_folder(folder: Path) -> None:
    """Refuse now, rather than after the work."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise Misconfigured(f"--output {folder}: {error.strerror}") from error


def save_heads(heads: Mapping[str, Head], folder: Path) -> None:
    """For the setting `heads`."""
    for role, head in heads.items():
        head.save(folder / f"{role}.safetensors")


def names(heads: Mapping[str, Head]) -> dict[str, str]:
    return {role: head.name for role, head in heads.items()}


def _decode(value: bytes | None) -> Mapping[str, Head]:
    if not value:
        return load_heads()
    files = msgspec.msgpack.decode(value, type=dict[str, bytes])
    try:
        return _fitting({role: checked(role, Head.decode(content)) for role, content in files.items()})
    except Misconfigured as error:
        raise Misconfigured(f"{error}; run `skysieve heads rollback --all`, and train again") from None


def _fitting(heads: Mapping[str, Head]) -> Mapping[str, Head]:
    for role, head in heads.items():
        for lesson in head.card.lessons:
            if lesson.media and lesson.frames != FRAMES:
                raise Misconfigured(
                    f"the {role} head was trained on {lesson.frames}, but frames go to {FRAMES}"
                )
    return heads
