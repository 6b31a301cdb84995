"""What all events share."""

from hashlib import blake2b
from typing import Literal

import msgspec


def digest(*parts: object) -> str:
    """Name a value by its content, the same in every process."""
    return blake2b(msgspec.json.encode(parts, order="sorted"), digest_size=12).hexdigest()


# Frozen values cannot form cycles, so `gc=False` spares the garbage collector from scanning them.
class Part(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A piece of an event. Absent fields have their defaults."""


class Event(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """A whole message. Fields may be added within a version; anything else raises `v`."""

    v: Literal[1] = 1
