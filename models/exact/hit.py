"""One place in a post that matches one rule."""

from typing import NamedTuple

from streams.events import Evidence


class Hit(NamedTuple):
    label: str
    what: str  # It names the entry that matched, as the end of a sentence about the evidence.
    evidence: Evidence
    certain: bool = True
    score: float = 1.0
