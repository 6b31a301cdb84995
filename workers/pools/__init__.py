"""One file per pool. A pool turns a batch of events into output messages."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workers.runtime.pool import Pool

# A pool's further readers. Each runs beside it in a loop of its own, so neither holds up the other.
LANES = {"retry": "decode", "uploads": "decode", "letters": "ledger", "discovery": "trend"}
MEDIA_POOLS = ("uploads", "decode", "retry", "caption")


def pool_class(name: str) -> type[Pool]:
    """Import a reader that the topic table names: `risk` is the class `Risk` in risk.py."""
    file = "decode" if name == "retry" else name
    found: type[Pool] = getattr(import_module(f"{__name__}.{file}"), name.title())
    return found
