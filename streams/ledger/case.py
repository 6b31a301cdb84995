"""Deciding, as pure functions. Any order or repetition of the same events gives the same decision."""

import msgspec
from msgspec.structs import replace

from streams.atproto.record_types import parse_uri
from streams.atproto.syntax import TID, is_account, tid, time_of
from streams.events import Claim, Decision, Delete, Edit, Justification, Post, StageName, Verdict, digest
from streams.ledger.drafts import draft_of, edited_after, findings, merge, merge_versions
from streams.revs import is_local

MACHINES = ("failure", "filter", "actor")  # The pipeline's sources of claims, from the weakest up.
RULE = "rule"  # The source of a claim that the post matches an exact rule.
REPORTS = "reports"  # The source of a claim that users have reported the subject.
VERSIONS_KEPT = 16
# The rev of a version whose real one is unknown. Any edit or delete from the firehose is later.
EARLIEST_REV = tid(0)

Version = tuple[str, str]  # A rev and a CID. An account's CID is empty.


class StoredClaim(msgspec.Struct, frozen=True, omit_defaults=True):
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


class Step(msgspec.Struct, frozen=True, array_like=True):
    """One revision, without any of the post's content. A withdrawal has no verdict or stage."""

    revision: int
    at: float
    verdict: Verdict | None
    stage: StageName | None
    labels: tuple[str, ...]


class Case(msgspec.Struct, frozen=True, omit_defaults=True):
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
    suspended: tuple[StoredClaim, ...] = ()  # Rulings on a deleted account. They apply again if it returns.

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
    def stands(self) -> bool:
        """Whether it has a label or a person's ruling, which are kept after the archive expires."""
        ruled = not self.deleted and any(claim.source == "human" for claim in self.claims)
        return ruled or bool(standing(self.decision))

    @property
    def in_group(self) -> bool:
        """If so, a ruling may be about how often or where it was posted, and teaches nothing of its words."""
        return any(claim.draft.group for claim in self.claims)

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
        return self.is_current(rev, cid) or (rev > self.deleted_rev and _outlasts_edits(self.uri, rev))


def apply_event(case: Case, event: Claim | Edit | Delete) -> Case:
    if isinstance(event, Delete):
        case = replace(case, deleted_rev=max(case.deleted_rev, event.rev))
    elif isinstance(event, Edit):
        case = _advance(case, event.rev, event.cid)
    else:
        post, by_machine = event.post, event.source in MACHINES
        case = _advance(case, post.rev, post.cid)
        if by_machine and case.counts(post.rev, post.cid) and (post.rev == case.rev or not case.origin):
            case = replace(case, did=post.did, origin=post.origin, fingerprint=post.fingerprint)
        for each in [event, *_rule_claims(event)]:
            draft = draft_of(each, by_machine=by_machine)
            content = _content(case, post)
            claim = StoredClaim(
                post.rev, each.source, each.order, draft, _posted_at(post), content, each.ends_strikes
            )
            if _key(claim) not in map(_key, case.claims):
                case = replace(case, claims=(*case.claims, claim))
    if case.is_account:
        return _pruned_account(case)
    return replace(case, claims=_bounded([claim for claim in case.claims if _may_matter(case, claim)]))


def undo_deletion(case: Case, rev: str) -> Case:
    """The account is back, so what only its deletion at `rev` had removed can be decided again."""
    if not rev or case.deleted_rev != rev:
        return case
    if case.is_account:
        return _pruned_account(replace(case, deleted_rev=""))
    return replace(case, deleted_rev="", rev="", cid="") if case.deleted else replace(case, deleted_rev="")


def decide(case: Case) -> Decision | None:
    """The most severe verdict on any version that counts, with the labels of all that have that verdict.

    A deleted post has no decision. Nor has an edit that is still being judged, unless an earlier
    version is flagged.
    """
    drafts = {version: merge(parts) for version, parts in drafts_in_force(case).items()}
    flagged = [draft for draft in drafts.values() if draft.verdict != "approve"]
    return merge_versions(flagged) if flagged else drafts.get((case.rev, case.cid))


def drafts_in_force(case: Case) -> dict[Version, list[Decision]]:
    """For each judged version that counts, newest first: the latest ruling by a person on its content, or
    else the pipeline's best claim with its exact match, and each other source's latest claim.

    A ruling settles earlier versions too.
    """
    if case.is_account:
        return _in_force_on_account(case)
    claims = sorted(case.claims, key=_key)
    rulings = [claim for claim in claims if claim.source == "human"]
    ruled = {_ruled_version(case, claim) for claim in rulings}
    settled = max((rev for rev, _ in ruled), default="")
    claims = [_carried_report(case, c) if c.source == REPORTS and c.rev > settled else c for c in claims]
    versions = {(case.rev, case.cid), *ruled, *(c.version for c in claims if c.source != "human")}
    in_force = {}
    for rev, cid in sorted(versions, reverse=True):
        own = [claim for claim in claims if claim.version == (rev, cid)]
        if rev < settled or not case.counts(rev, cid):
            continue
        contents = {claim.content for claim in own if claim.content}
        if same := [each for each in rulings if each.cid == cid or each.content in contents]:
            in_force[rev, cid] = [_with_captions(replace(same[-1].draft, cid=cid), own)]
        elif machines := [claim for claim in own if claim.source in MACHINES]:
            best = max(machines, key=_authority)
            # A post that is judged again without a match no longer has the match of an earlier attempt.
            matches = [claim.draft for claim in own if claim.source == RULE and claim.order >= best.order]
            others = {claim.source: claim.draft for claim in own if claim.source not in (*MACHINES, RULE)}
            in_force[rev, cid] = [*matches[-1:], best.draft, *map(others.__getitem__, sorted(others))]
            if contents and rulings and standing(rulings[-1].draft):
                in_force[rev, cid].append(edited_after(rulings[-1].draft, best.draft))
    return in_force


def standing(decision: Decision | None) -> dict[str, float]:
    """The labels that a decision applies, with their scores."""
    if decision is None or decision.verdict != "violation":
        return {}
    return {label.val: label.score for label in decision.labels}


def expiry(decision: Decision | None, val: str) -> str | None:
    """When a label of the decision expires, if it ever does."""
    return next((label.exp for label in decision.labels if label.val == val), None) if decision else None


def _with_captions(ruling: Decision, claims: list[StoredClaim]) -> Decision:
    """A person may label a post before it is captioned. The captions then come with a machine's claim."""
    candidates = [ruling, *(claim.draft for claim in claims if claim.source in MACHINES)]
    captioned = (each.media for each in candidates if any(media.caption for media in each.media))
    return replace(ruling, media=next(captioned, ruling.media))


def _rule_claims(claim: Claim) -> list[Claim]:
    """An exact match arrives with the pipeline's claim, so the post is never approved in the meantime."""
    if not (claim.source in MACHINES and (match := claim.post.matched)):
        return []
    post = replace(claim.post, models={})  # No model had a part in it, so no model's retraction covers it.
    return [Claim(post=post, source=RULE, ruling=match.ruling, policy=match.policy)]


def _carried_report(case: Case, report: StoredClaim) -> StoredClaim:
    """Reports of a replaced version move to the newest, or any edit would take a profile out of the queue."""
    if case.counts(*report.version):
        return report
    return replace(report, rev=case.rev, draft=replace(report.draft, cid=case.cid))


def _pruned_account(case: Case) -> Case:
    """Keep every ruling and each other source's latest claim, the oldest first.

    A deletion erases earlier claims. But an owner who runs their own PDS can delete the account and return,
    so earlier rulings are suspended, without their reasons. `forget`, whose rev is local, erases those too.
    """
    unique = {_key(claim): claim for claim in (*case.suspended, *case.claims) if not claim.cid}
    claims = sorted(unique.values(), key=lambda claim: (claim.rev, claim.order, claim.source))
    latest = {claim.source: claim for claim in claims}
    claims = [claim for claim in claims if claim.source == "human" or claim is latest[claim.source]]
    why = Justification(summary="A moderator ruled on this account before it was deleted.")
    suspended = tuple(
        replace(claim, draft=replace(claim.draft, justification=why))
        for claim in claims
        if claim.source == "human" and claim.rev <= case.deleted_rev and not is_local(case.deleted_rev)
    )
    return replace(case, claims=tuple(c for c in claims if c.rev > case.deleted_rev), suspended=suspended)


def _in_force_on_account(case: Case) -> dict[Version, list[Decision]]:
    """An account has no content, so a claim's rev is its time. A ruling settles only what came before it."""
    in_force: dict[Version, list[Decision]] = {}
    for claim in reversed(case.claims):
        if claim.source == "human":
            return in_force | {claim.version: [claim.draft]}
        in_force.setdefault(claim.version, []).append(claim.draft)
    return in_force


def _posted_at(post: Post) -> float:
    """A post is dated by its arrival. One that was sent again, fetched or read from a file may be years old,
    so it is dated by its record key."""
    if not (record := parse_uri(post.uri)) or record.type.name != "post":
        return 0.0
    late = post.replayed or post.rev == EARLIEST_REV or is_local(post.rev)
    return min(post.seen_at, time_of(record.rkey)) if late and TID.fullmatch(record.rkey) else post.seen_at


def _content(case: Case, post: Post) -> str:
    """Pinning a post changes a profile's CID, and that must not undo a ruling on its words and pictures."""
    if not post.is_profile:
        return ""
    if not post.embedding:  # The claim lacks the content, as a ruling does once the archive has expired.
        return max((claim.content for claim in case.claims if claim.cid == post.cid), default="")
    return digest(post.text, post.attached, post.links, [media.cid or media.sha256 for media in post.media])


def _outlasts_edits(uri: str, rev: str) -> bool:
    """Bluesky's app goes on showing the original of an edited post, so every version of one counts."""
    record = parse_uri(uri)
    return record is not None and record.type.edits_hidden and not is_local(rev)


def _advance(case: Case, rev: str, cid: str) -> Case:
    return replace(case, rev=rev, cid=cid) if (rev, cid) > (case.rev, case.cid) else case


def _key(claim: StoredClaim) -> tuple[int, str, str, str]:
    return claim.order, claim.rev, claim.cid, claim.source


def _authority(claim: StoredClaim) -> tuple[bool, int, int]:
    """A failure to judge, however late, does not undo a judgement."""
    return claim.draft.judged, claim.order, MACHINES.index(claim.source)


def _ruled_version(case: Case, ruling: StoredClaim) -> Version:
    """A ruling that was made before the ledger knew its version is on the first one with that content."""
    if ruling.rev != EARLIEST_REV:
        return ruling.version
    same = (c.version for c in case.claims if c.cid == ruling.cid and c.rev != EARLIEST_REV)
    return min(same, default=ruling.version)


def _may_matter(case: Case, claim: StoredClaim) -> bool:
    if claim.source == "human":  # An edit may bring back the very text that a person ruled on.
        # A version whose rev is unknown may be as new as the ruling, whose `order` is its time.
        latest = tid(claim.order / 1000) if claim.rev == EARLIEST_REV else claim.rev
        return latest > case.deleted_rev
    if claim.source == REPORTS:  # Each sums up the reports so far, so a case keeps only the last.
        reports = [each for each in case.claims if each.source == REPORTS]
        if _outlasts_edits(case.uri, claim.rev):
            reports = [each for each in reports if each.version == claim.version]
        last = max(reports, key=lambda each: (each.version, each.order))
        return claim is last and claim.rev > case.deleted_rev
    return case.counts(*claim.version)


def _bounded(claims: list[StoredClaim]) -> tuple[StoredClaim, ...]:
    """Keep the original, the newest versions and, for each finding, the newest version that has it.

    So an author can neither grow a case without limit, nor push a label out of it with many edits.
    """
    versions = sorted({claim.version for claim in claims})
    if len(versions) <= VERSIONS_KEPT:
        return tuple(claims)
    latest = {(claim.version, claim.source): claim for claim in sorted(claims, key=_key)}
    newest = {
        (source, finding): version
        for (version, source), claim in sorted(latest.items())
        for finding in findings(claim.draft)
    }
    kept = {versions[0], *versions[-VERSIONS_KEPT:], *newest.values()}
    return tuple(claim for claim in claims if claim.source == "human" or claim.version in kept)
