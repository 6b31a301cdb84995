"""The claims that the ledger takes in, and the decisions and labels that it gives out."""

from typing import Literal

from streams.events.base import Event, Part
from streams.events.posts import Post
from streams.events.rulings import Cause, Justification, Ruling, ScoredLabel, StageName, Verdict


class Claim(Event, frozen=True, kw_only=True):
    """A ruling on its way to the ledger, which alone decides."""

    post: Post
    source: str  # `failure`, `filter`, `actor`, `human`, `reports`, `trend:HEAD` or `behaviour:KEY`.
    ruling: Ruling
    policy: str
    models: dict[str, str] = {}
    head_revision: int = 0  # Set by a trend head.
    ruled_at_ms: int = 0  # Set for a person's ruling, in Unix milliseconds.
    reporters: int = 0  # Set for users' reports: how many accounts made them.
    ends_strikes: tuple[str, ...] = ()  # Set for a ruling on an account: the labels whose strikes it ends.

    @property
    def order(self) -> int:
        """Of one source's claims on one version, the highest counts. For the filter and the actor this is
        the post's `attempt`, which is also where earlier releases put a revision or a time."""
        return self.ruled_at_ms or self.head_revision or self.reporters or self.post.attempt


class MediaSummary(Part, frozen=True, kw_only=True):
    """An image or video as it is displayed. What could not be read is absent."""

    kind: Literal["image", "video"]
    width: int | None = None
    height: int | None = None
    duration_s: float | None = None
    caption: str | None = None


class Decision(Event, frozen=True, kw_only=True):
    """What the ledger holds of a post, profile or account. The highest `revision` of a `uri` is current."""

    id: str
    uri: str
    cid: str | None  # Null for an account, whose `uri` is its DID.
    revision: int
    verdict: Verdict
    cause: Cause | None
    stage: StageName
    risk: float | None
    score: float | None
    labels: tuple[ScoredLabel, ...]
    justification: Justification
    media: tuple[MediaSummary, ...]
    policy: str
    models: dict[str, str]

    @property
    def judged(self) -> bool:
        """False for a review of a post that could not all be read or judged. It may be suspected too."""
        return self.cause not in ("unreadable", "unjudged")

    @property
    def urgent(self) -> bool:
        """Whether the policy wants a person to see the post first, even if it also earned a label."""
        return any(evidence.kind == "urgent" for evidence in self.justification.evidence)

    @property
    def group(self) -> str | None:
        """The id of the group of posts that this one is reviewed with."""
        return next((each.text for each in self.justification.evidence if each.kind == "group"), None)


class Label(Event, frozen=True, kw_only=True):
    """A label applied or, with `neg`, withdrawn. Keep the highest `revision` per (`uri`, `val`)."""

    id: str
    uri: str
    cid: str | None  # Null for an account, whose `uri` is its DID.
    val: str
    neg: bool
    revision: int
    time: str
    decision: str
    exp: str | None = None  # When an account's label expires.
