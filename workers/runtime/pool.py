"""What the loop needs from a pool."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from streams.topics import Message
from workers.runtime.resources import Resources


class Pool(ABC):
    """Built and called on one thread of its own, so it may block. Models load in `__init__`.

    The topic table says what a pool reads.
    """

    batch_size = 256
    wait_s = 0.05  # For more events, once there is one.

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.policy = resources.policy  # When another is applied, the pool is built again.

    @abstractmethod
    def process(self, events: Sequence[Any]) -> list[Message]:
        """Turn events into outputs. Any event may come again.

        Raise `Unavailable` to have the batch again later. After any other exception, the events
        come again in smaller batches until the one at fault is found.
        """

    def delivered(self) -> None:  # noqa: B027
        """Hear that the outputs of the last `process` are safely on the bus."""

    def maintain(self) -> None:  # noqa: B027
        """Do housekeeping. Called between batches, at the start and about once a minute."""

    def close(self) -> None:  # noqa: B027
        """Let go of processes and connections."""
