"""Giving freed memory back to the system."""

import asyncio
import ctypes

from workers.runtime.shutdown import Stop

TRIM_EVERY_S = 30


async def keep_trimming(stop: Stop) -> None:
    """Without this, glibc keeps for each thread as much memory as its largest batch ever needed."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # Other C libraries do not have it.
    while trim and not await stop.sleep(TRIM_EVERY_S):
        await asyncio.to_thread(trim, 0)
