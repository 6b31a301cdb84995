"""A row of the outbox: one label on one subject, as it should be published and as it has been."""

from typing import Literal

import msgspec

from streams.atproto.label_codec import SequencedLabel
from streams.times import timestamp

# Priorities. The lowest is sent first. A machine's label has one from MACHINE up to MACHINE + 5.
CORRECTION, PERSON, MACHINE, DELETED = 0, 1, 2, 10
REPLAY_PENALTY = 48  # Added for a replayed post, so that those use at most half of each rate limit.
NEGATIONS = ""  # The lane (queue) of all negations. New labels wait in a lane named after their value.

Withheld = Literal["trial", "discarded", "retracted", "removed", "self-labelled"]


def machine_rank(severity: int, score: float) -> float:
    """The priority of a machine's label: the most severe first, and then the highest score."""
    return MACHINE + 5 - severity + 0.99 * (1 - score)


class Entry(msgspec.Struct):
    """Only a difference between what is wanted and what is public is sent.

    The fields are in the order of the table's columns.
    """

    uri: str
    val: str  # As published. See values.py.

    revision: int = 0
    cid: str | None = None  # The labelled version, or "" for an account. None if the label does not stand.
    decided_at: float = 0.0
    rank: float = MACHINE  # Its priority as a new label.
    deleted: bool = False
    withheld: Withheld | None = None  # Why it is not published although it stands.
    withheld_at: float = 0.0

    sent_cid: str | None = None  # The version that the published label names. None if none is public.
    sent_at: float = 0.0

    lane: str | None = None  # `queue` derives these three, which are stored so that they can be indexed.
    priority: float | None = msgspec.field(default=None, name="turn")  # The column is named `turn`.
    waiting_since: float | None = None

    exp: str | None = None  # When an account's label expires,
    sent_exp: str | None = None  # and when the published one does.

    @property
    def stands(self) -> bool:
        return self.cid is not None

    @property
    def is_public(self) -> bool:
        return self.sent_cid is not None

    def withhold(self, why: Withheld, now: float) -> None:
        self.withheld, self.withheld_at = why, now

    def queue(self, now: float) -> None:
        # The AppView shows a label whatever its CID, so a public label is never moved to another version.
        wanted, lane = self.stands and not self.withheld, self.lane
        if wanted == self.is_public and (not wanted or self.exp == self.sent_exp):
            self.lane = self.priority = self.waiting_since = None
            return
        if not wanted:
            self.lane, self.priority = NEGATIONS, DELETED if self.deleted else CORRECTION
        else:
            self.lane, self.priority = self.val, self.rank
        if self.lane != lane:
            self.waiting_since = now

    def send(self, now: float) -> SequencedLabel:
        """Make the queued label or negation, and record it as sent."""
        cid, neg = self.sent_cid if self.is_public else self.cid, self.lane == NEGATIONS
        self.sent_cid, self.sent_exp = (None, None) if neg else (cid, self.exp)
        self.sent_at = max(now, self.sent_at + 0.002)  # The later `cts` wins, to the millisecond.
        cts = timestamp(self.sent_at)
        return SequencedLabel(0, self.uri, cid or None, self.val, neg, cts, self.revision, exp=self.sent_exp)
