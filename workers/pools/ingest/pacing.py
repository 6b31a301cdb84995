"""On one machine, files are copied only as fast as they are judged, and only into free disk space."""

import asyncio
import shutil
import time
from collections import deque
from collections.abc import Mapping
from itertools import islice

import structlog

from streams.ledger import blob_uses
from streams.sources.files import Row
from streams.storage.blobs import BlobStore
from streams.storage.database import Database
from streams.storage.kv import VersionedKV
from streams.topics import NETWORK_READERS
from workers.pools.backlog import READING
from workers.registry.shedding import shed_loads
from workers.settings import Settings

log = structlog.get_logger()

RESERVE_BYTES = 500_000_000  # For the databases, and the frames of one long video.


class FilePacer:
    def __init__(
        self, settings: Settings, database: Database, blobs: BlobStore, window: int, *, live: bool
    ) -> None:
        """With a `live` source beside the files, the pools are never idle, so nothing waits for that."""
        self._database, self._blobs, self._kv = database, blobs, VersionedKV(database)
        self._folder, self._media_s, self._live = settings.state, settings.media_s, live
        self._local_blobs = not settings.blobs
        self._window = 2 * window  # Larger than the network's, so files go first.
        self._sizes: deque[int] = deque(maxlen=self._window)  # Of the latest rows, newest first.
        self._resuming: bool | None = None
        self._warned = False

    async def must_wait(self, row: Row, lag: Mapping[str, int]) -> bool:
        """Return whether the row has to wait. If not, the caller must copy it next."""
        size = sum(path.stat().st_size for path in row.media if path.exists())
        if not (wait := await self._is_full(size, lag)):
            self._sizes.appendleft(size)
        return wait

    async def _is_full(self, size: int, lag: Mapping[str, int]) -> bool:
        reading = sum(lag[reader] for reader in READING)
        busy = not self._live and any(count for name, count in lag.items() if name not in NETWORK_READERS)
        # Each file in flight may still need a scratch copy, and as much again for its frames.
        needed = RESERVE_BYTES + 2 * (size + sum(islice(self._sizes, reading)))
        if shutil.disk_usage(self._folder).free < needed:
            if not busy and self._local_blobs:
                await asyncio.to_thread(self._free_space)
            return busy or reading >= self._window
        # The rows that a stopped run left in the pools are decided first, so that they are not copied again.
        self._resuming = busy and (reading > 0 if self._resuming is None else self._resuming)
        if not self._resuming and reading < self._window:
            return False
        return "media" not in await asyncio.to_thread(shed_loads, self._kv)  # Later text must flow.

    def _free_space(self) -> None:
        """Delete now what `media_hours` would delete later. Posts in flight and open reviews keep theirs."""
        if not self._warned:
            self._warned = True
            log.warning("the disk is nearly full, so the media of decided posts is deleted early")
        while blob_uses.sweep(self._database, self._blobs, time.time() + self._media_s):
            pass
