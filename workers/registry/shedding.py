"""Load that on-call has switched off. Every replica learns of a change within seconds."""

import time
from typing import Literal

from streams.storage.kv import VersionedKV

Load = Literal["audits", "rag", "media"]

PREFIX = "shed/"
STALE_S = 2


class Shedding:
    def __init__(self, shared: VersionedKV) -> None:
        self._shared = shared
        self._loads: list[str] = []
        self._fresh_until = 0.0

    def __contains__(self, load: Load) -> bool:
        return load in self.loads()

    def loads(self) -> list[str]:
        if time.monotonic() > self._fresh_until:
            self._loads = [key.removeprefix(PREFIX) for key in self._shared.under(PREFIX)]
            self._fresh_until = time.monotonic() + STALE_S
        return self._loads

    def switch(self, load: Load, *, shed: bool) -> None:
        self._shared.update({PREFIX + load: b"shed" if shed else None})
        self._fresh_until = 0.0
