"""A stage turns a batch of events into routed events. It knows no bus."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Generic, TypeVar

from streams.topics import Message, Routed

if TYPE_CHECKING:
    from workers.registry.snapshot import Snapshot

E = TypeVar("E")

# Held while a stage is built and first loaded. Model libraries break when two threads import them at once.
BUILDING = threading.Lock()


class Stage(ABC, Generic[E]):
    """A stage is built and called on one thread of its own, so it may block."""

    batch_size = 256
    wait_s = 0.05  # How long to wait for more events once there is one.
    watches: Sequence[str] = ()  # The readers whose lag `quota` needs. With none, it is not asked.

    @abstractmethod
    def __call__(self, events: Sequence[E], now: Snapshot) -> Iterable[Routed | Message]:
        """Give the outputs of a batch. Those that are yielded early are sent early.

        Any event may come again. Raise `Unavailable` to get the same batch later. After any other
        exception, the events come again in smaller batches until the one at fault is found.
        """

    def load(self, now: Snapshot) -> object:
        """Load the models for this snapshot. Called before each batch, so that a failure blames no event."""
        return None

    def quota(self, lag: Mapping[str, int], now: Snapshot) -> int:
        """Return how many events to take now. The rest of the batch comes again."""
        return self.batch_size

    def delivered(self) -> None:
        """Called when the outputs of the last batch are safely on the bus."""

    def maintain(self) -> None:
        """Do housekeeping. Called between batches, at the start and about once a minute."""

    def on_timer(self) -> Sequence[Message]:
        """Give the outputs that the passing of time brings. Called after `maintain`."""
        return ()

    def close(self) -> None:
        """Release child processes and connections."""
