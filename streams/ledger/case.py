"""A case: all that the ledger stores about one post, profile or account."""

import msgspec
from msgspec.structs import replace

from streams.atproto.record_types import parse_uri
from streams.atproto.syntax import is_account, tid
from streams.events import Decision, StageName, Verdict
from streams.revs import is_local

MACHINES = ("failure", "filter", "actor")  # The pipeline's sources of claims, from the weakest up.
RULE = "rule"  # The source of a claim that the post matches an exact rule.
REPORTS = "reports"  # The source of a claim that users have reported the subject.
# The rev of a version whose real one is unknown. Any edit or delete from the firehose is later.
EARLIEST_REV = tid(0)

Version = tuple[str, str]  # A rev and a CID. An account's CID is empty.


class StoredClaim(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A claim, stored as the decision that it would make alone."""

    rev: str
    source: str
    order: int = msgspec.field(name="attempt")  # See `Claim.order`.
    draft: Decision
    posted_at: float = 0.0  # Set for a network post.
    content: str = ""  # Set for a profile: a digest of the parts that are judged.
    ends_strikes: tuple[str, ...] = ()

    @property
    def cid(self) -> str:
        return self.draft.cid or ""

    @property
    def version(self) -> Version:
        return self.rev, self.cid

    @property
    def ruled_at(self) -> float:
        """When a person's ruling was made, in Unix seconds."""
        return self.order / 1000

    def key(self) -> tuple[int, str, str, str]:
        """The same for a claim that is delivered twice, and higher for a later claim."""
        return self.order, self.rev, self.cid, self.source


class Step(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One revision, without any of the post's content. A withdrawal has no verdict or stage."""

    revision: int
    at: float
    verdict: Verdict | None
    stage: StageName | None
    labels: tuple[str, ...]


class Case(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """All that the ledger knows of one subject: a post, a profile or an account."""

    uri: str
    did: str
    # The newest version that is known. The decision may be about an earlier one.
    rev: str = ""
    cid: str = ""
    deleted_rev: str = ""
    origin: str = ""
    fingerprint: str = ""
    claims: tuple[StoredClaim, ...] = ()
    revision: int = 0
    decision: Decision | None = None
    ever_labelled: bool = False
    history: tuple[Step, ...] = ()
    carried: dict[str, str] = {}  # The CID of each standing label that is on another than the decision's.
    suspended: tuple[StoredClaim, ...] = ()  # Rulings on a deleted subject. They apply again if it returns.

    @property
    def is_account(self) -> bool:
        return is_account(self.uri, self.cid)

    @property
    def deleted(self) -> bool:
        """False for a case that has only expired, which has no `rev` either."""
        return bool(self.deleted_rev) and self.deleted_rev >= self.rev

    @property
    def latest_rev(self) -> str:
        return max(self.rev, self.deleted_rev)

    @property
    def rulings(self) -> list[StoredClaim]:
        """The claims that people have made."""
        return [claim for claim in self.claims if claim.source == "human"]

    @property
    def stands(self) -> bool:
        """Whether it has a label or a person's ruling, which are kept after the archive expires."""
        return bool((self.rulings and not self.deleted) or standing(self.decision))

    @property
    def groups(self) -> set[str]:
        """The ids of the groups that it is or was in."""
        return {group for claim in self.claims if (group := claim.draft.group)}

    @property
    def in_group(self) -> bool:
        """If so, a ruling may be about how often or where it was posted, and teaches nothing of its words."""
        return bool(self.groups)

    @property
    def decided_cid(self) -> str:
        """The version that the decision is about or, without a decision, the newest."""
        return (self.decision.cid or "") if self.decision else self.cid

    @property
    def next_attempt(self) -> int:
        """The `attempt` with which the post is judged again."""
        return max((claim.order for claim in self.claims if claim.source in MACHINES), default=0) + 1

    @property
    def label_cids(self) -> dict[str, str]:
        """For each standing label, the version that it was published on."""
        return dict.fromkeys(standing(self.decision), self.decided_cid) | self.carried

    def without(self, *sources: str) -> "Case":
        """The case as if these sources had made no claim."""
        return replace(self, claims=tuple(claim for claim in self.claims if claim.source not in sources))

    def rev_of(self, cid: str) -> str:
        """The rev of the newest version with this content."""
        versions = [(self.rev, self.cid), *(claim.version for claim in self.claims)]
        return max((rev for rev, each in versions if each == cid), default=EARLIEST_REV)

    def is_current(self, rev: str, cid: str) -> bool:
        return (rev, cid) == (self.rev, self.cid) and not self.deleted

    def counts(self, rev: str, cid: str) -> bool:
        """Whether claims on this version can affect the decision."""
        return self.is_current(rev, cid) or (rev > self.deleted_rev and outlasts_edits(self.uri, rev))


def standing(decision: Decision | None) -> dict[str, float]:
    """The labels that a decision applies, with their scores."""
    if decision is None or decision.verdict != "violation":
        return {}
    return {label.val: label.score for label in decision.labels}


def expiry(decision: Decision | None, val: str) -> str | None:
    """When a label of the decision expires, if it ever does."""
    return next((label.exp for label in decision.labels if label.val == val), None) if decision else None


def outlasts_edits(uri: str, rev: str) -> bool:
    """Bluesky's app goes on showing the original of an edited post, so every version of one counts."""
    record = parse_uri(uri)
    return record is not None and record.type.edits_hidden and not is_local(rev)
