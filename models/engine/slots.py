"""Shares the slots of the one KV cache among all callers. A slot holds one token's keys and values."""

from collections import deque
from threading import Condition, get_ident


class SlotAllocator:
    """Hands out contiguous ranges. Waiting callers go first, so a backlog of captions starves nobody."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._taken: set[range] = set()
        self._waiting_threads: deque[int] = deque()
        self._changed = Condition()

    def allocate(self, count: int, *, wait: bool) -> range | None:
        """Return None if there is no room and `wait` is false. Asking for too many gives the whole cache."""
        if not count:
            return range(0)
        with self._changed:
            self._waiting_threads.append(thread := get_ident())
            try:
                slots = self._changed.wait_for(
                    lambda: self._waiting_threads[0] == thread and self._take(min(count, self._capacity)),
                    timeout=None if wait else 0,
                )
                return slots or None
            finally:
                self._waiting_threads.remove(thread)
                self._changed.notify_all()

    def free(self, slots: range) -> None:
        with self._changed:
            self._taken.discard(slots)
            self._changed.notify_all()

    def _take(self, count: int) -> range | None:
        """Take the first gap that is large enough."""
        start = 0
        for taken in sorted(self._taken, key=lambda taken: taken.start):
            if taken.start - start >= count:
                break
            start = taken.stop
        if start + count > self._capacity:
            return None
        self._taken.add(slots := range(start, start + count))
        return slots
