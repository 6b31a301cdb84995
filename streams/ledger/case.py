"""Deciding, as pure functions. Any order or repetition of the same events gives the same decision."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from streams.atproto.syntax import tid
from streams.events import (
    Claim,
    Decision,
    Delete,
    Edit,
    Label,
    StageName,
    Verdict,
    digest,
)
from streams.ledger.drafts import draft_of, merge
from streams.times import timestamp

MACHINES = ("failure", "filter", "actor")  # The pipeline's sources of claims, from the weakest up.
HISTORY = 50
# For a version whose place in its repo is unknown: any edit or delete that the firehose brings is later.
EARLIEST_REV = tid(0)


class StoredClaim(msgspec.Struct, frozen=True):
    """A claim, as the decision that it would make alone."""

    rev: str
    source: str
    order: int = msgspec.field(name="attempt")  # See `Claim.order`.
    draft: Decision

    @property
    def attempt(self) -> int:
        return self.order


class Step(msgspec.Struct, frozen=True, array_like=True):
    """One revision, without any of the post's content. A withdrawal has no verdict or stage."""

    revision: int
    at: float
    verdict: Verdict | None
    stage: StageName | None
    labels: tuple[str, ...]


class Case(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that the ledger knows of one URI."""

    uri: str
    did: str
    rev: str = ""  # Of the newest version heard of,
    cid: str = ""  # and its content.
    deleted_rev: str = ""
    origin: str = ""
    fingerprint: str = ""
    claims: tuple[StoredClaim, ...] = ()
    revision: int = 0
    decision: Decision | None = None
    ever_labelled: bool = False
    history: tuple[Step, ...] = ()

    @property
    def deleted(self) -> bool:
        """A case that has merely expired has no `rev` either."""
        return bool(self.deleted_rev) and self.deleted_rev >= self.rev

    @property
    def stands(self) -> bool:
        """Whether it holds a label or a person's decision, which outlive the archive."""
        ruled = not self.deleted and any(held.source == "human" for held in self.claims)
        return ruled or bool(standing(self.decision))

    def without(self, *sources: str) -> "Case":
        """As if these had made no claim."""
        return replace(self, claims=tuple(held for held in self.claims if held.source not in sources))

    def is_current(self, rev: str, cid: str) -> bool:
        return (rev, cid) == (self.rev, self.cid) and not self.deleted


def apply_event(case: Case, event: Claim | Edit | Delete) -> Case:
    if isinstance(event, Delete):
        case = replace(case, deleted_rev=max(case.deleted_rev, event.rev))
    elif isinstance(event, Edit):
        case = _advance(case, event.rev, event.cid)
    else:
        post = event.post
        case = _advance(case, post.rev, post.cid)
        if event.source in MACHINES and case.is_current(post.rev, post.cid):
            case = replace(case, did=post.did, origin=post.origin, fingerprint=post.fingerprint)
        held = StoredClaim(
            post.rev, event.source, event.order, draft_of(event, by_machine=event.source in MACHINES)
        )
        if _key(held) not in map(_key, case.claims):
            case = replace(case, claims=(*case.claims, held))
    return replace(case, claims=tuple(held for held in case.claims if _may_matter(case, held)))


def decide(case: Case) -> Decision | None:
    """A person's claim on this content, or else the latest machine's with the live trends' added.

    There is no decision for a deleted post, nor for an edit that is still being judged.
    """
    claims = [held for held in case.claims if held.draft.cid == case.cid and not case.deleted]
    if human := [held for held in claims if held.source == "human"]:
        return max(human, key=_key).draft
    machines = [held for held in claims if held.source in MACHINES]
    if not machines:
        return None
    latest = max(machines, key=_authority)
    trends = {held.source: held.draft for held in sorted(claims, key=_key) if held.source not in MACHINES}
    return merge([latest.draft, *(trends[source] for source in sorted(trends))])


def reconcile(case: Case, now: float) -> tuple[Case, list[Decision | Label]]:
    """Bring what is published in line with `decide`, and give the events that say so."""
    old, draft = case.decision, decide(case)
    if draft == (old and replace(old, id="", revision=0)):
        return case, []
    revision, applied = case.revision, set(standing(old))
    events: list[Decision | Label] = []
    if old and applied and (draft is None or draft.cid != old.cid):
        # Its own revision, as the new version may earn the same label under another CID.
        revision += 1
        events += _labels(replace(old, revision=revision), applied, neg=True, now=now)
        applied = set()
    new = None
    if draft:
        revision += 1
        new = replace(draft, id=digest(draft, revision), revision=revision)
        events.append(new)
        events += _labels(new, applied - set(standing(new)), neg=True, now=now)
        events += _labels(new, set(standing(new)) - applied, neg=False, now=now)
    ever_labelled = case.ever_labelled or bool(standing(new))
    verdict, stage = (new.verdict, new.stage) if new else (None, None)
    step = Step(revision, now, verdict, stage, tuple(sorted(standing(new))))
    history = (*case.history[1 - HISTORY :], step)
    return replace(
        case, revision=revision, decision=new, ever_labelled=ever_labelled, history=history
    ), events


def standing(decision: Decision | None) -> dict[str, float]:
    """The labels that a decision applies, with their scores."""
    if decision is None or decision.verdict != "violation":
        return {}
    return {label.val: label.score for label in decision.labels}


def _advance(case: Case, rev: str, cid: str) -> Case:
    return replace(case, rev=rev, cid=cid) if (rev, cid) > (case.rev, case.cid) else case


def _key(held: StoredClaim) -> tuple[int, str, str, str]:
    return held.order, held.rev, held.draft.cid, held.source


def _authority(held: StoredClaim) -> tuple[bool, int, int]:
    """A failure to judge, however late, does not undo a judgement."""
    return held.draft.cause in (None, "unsure"), held.order, MACHINES.index(held.source)


def _may_matter(case: Case, held: StoredClaim) -> bool:
    if held.source == "human":  # An edit may bring back the very text that a person ruled on.
        # A version of unknown age may be as new as the ruling, whose `order` is its time.
        latest = tid(held.order / 1000) if held.rev == EARLIEST_REV else held.rev
        return latest > case.deleted_rev
    return case.is_current(held.rev, held.draft.cid)


def _labels(decision: Decision, values: Iterable[str], *, neg: bool, now: float) -> list[Label]:
    return [
        Label(
            id=digest(decision.uri, decision.cid, val, neg, decision.revision),
            uri=decision.uri,
            cid=decision.cid,
            val=val,
            neg=neg,
            revision=decision.revision,
            time=timestamp(now),
            decision=decision.id,
        )
        for val in sorted(values)
    ]
