"""How many requests are sent to a server at once, and which go first."""

from collections.abc import Iterable, Iterator
from threading import Condition
from typing import TypeVar

T = TypeVar("T")

INITIAL = 16
MOST = 256
GROWTH = 0.25  # For each quick answer.


class AdaptiveLimit:
    """Rises while the server answers quickly, and halves when it is overloaded.

    A server such as vLLM never refuses work, and only answers later. So slow answers lower the limit too,
    but not below `INITIAL`, as a hosted model is slow whatever we send.
    """

    def __init__(self) -> None:
        self.limit: float = INITIAL
        self._active = 0
        self._waiting: list[int] = []  # The priority of each caller that has requests left to send.
        self._until_next_halving = 0  # A count of answers.
        self._changed = Condition()

    def admit(self, requests: Iterable[T], priority: int) -> Iterator[T]:
        """Yield each request when there is room for it. Callers with a lower `priority` go first.

        The caller must `release` each request that it was given.
        """
        with self._changed:
            self._waiting.append(priority)
        try:
            for request in requests:
                with self._changed:
                    self._changed.wait_for(
                        lambda: self._active + 1 <= self.limit and priority == min(self._waiting)
                    )
                    self._active += 1
                yield request
        finally:
            with self._changed:
                self._waiting.remove(priority)
                self._changed.notify_all()

    def release(self) -> None:
        with self._changed:
            self._active -= 1
            self._until_next_halving -= 1
            self._changed.notify_all()

    def answered(self, quickly: bool) -> None:
        with self._changed:
            if not quickly and self.limit > INITIAL:
                self.limit = max(self.limit - 1, INITIAL)
            elif self._active > self.limit / 2:  # A limit that is far from being reached proves nothing.
                self.limit = min(self.limit + GROWTH, MOST if quickly else INITIAL)

    def overloaded(self) -> None:
        """The requests that are in flight together meet the same overload, so it counts once for them all."""
        with self._changed:
            if self._until_next_halving <= 0:
                self.limit = max(self.limit / 2, 1)
                self._until_next_halving = self._active
