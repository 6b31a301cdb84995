"""One label on one post: what should be public, what is, and so what has to be sent, and how soon."""

from typing import Literal

import msgspec

from streams.atproto.label_codec import SequencedLabel
from streams.times import timestamp

# Turns, lowest first. New labels of machines lie between a person's and the negations for deleted posts.
CORRECTION, PERSON, MACHINE, DELETED = 0, 1, 2, 10
NEGATIONS = ""  # Their lane. Any other lane is the value of the new labels in it.

Withheld = Literal["trial", "discarded", "retracted", "removed"]


def machine_rank(severity: int, score: float) -> float:
    """Gravest first, and among equals the surest."""
    return MACHINE + 5 - severity + 0.99 * (1 - score)


class Entry(msgspec.Struct):
    """Only the difference between the two sides is sent, so a label withdrawn in time leaves no trace."""

    uri: str
    val: str

    revision: int = 0
    cid: str | None = None  # The version on which the ledger has the label, if on any.
    decided_at: float = 0.0
    rank: float = MACHINE
    deleted: bool = False
    withheld: Withheld | None = None  # Why it stays private all the same.
    withheld_at: float = 0.0

    sent_cid: str | None = None  # The version on which the public has it.
    sent_at: float = 0.0

    lane: str | None = None  # These three follow from the rest, and are stored for the index.
    turn: float | None = None
    waiting_since: float | None = None

    def withhold(self, why: Withheld, now: float) -> None:
        self.withheld, self.withheld_at = why, now

    def queue(self, now: float) -> None:
        wanted, lane = None if self.withheld else self.cid, self.lane
        if self.sent_cid == wanted:
            self.lane = self.turn = self.waiting_since = None
            return
        if self.sent_cid:  # After an edit too: a negation sent later would cancel the new label.
            self.lane, self.turn = NEGATIONS, DELETED if self.deleted else CORRECTION
        else:
            self.lane, self.turn = self.val, self.rank
        if self.lane != lane:
            self.waiting_since = now

    def send(self, now: float) -> SequencedLabel:
        """Take the step that is queued."""
        cid, neg = str(self.sent_cid or self.cid), bool(self.sent_cid)
        self.sent_cid = None if neg else cid
        self.sent_at = max(now, self.sent_at + 0.002)  # The later `cts` wins, to the millisecond.
        return SequencedLabel(0, self.uri, cid, self.val, neg, timestamp(self.sent_at), self.revision)
