"""Deriving the decision from a case's claims, as pure functions."""

from msgspec.structs import replace

from streams.events import Decision
from streams.ledger.case import (
    EARLIEST_REV,
    MACHINES,
    REPORTS,
    RULE,
    Case,
    StoredClaim,
    Version,
    standing,
)
from streams.ledger.drafts import edited_after, findings, merge, merge_versions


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
    else the pipeline's claims with their exact matches, and each other source's latest claim.

    A ruling settles earlier versions too.
    """
    if case.is_account:
        return _in_force_on_account(case)
    match case.claims:  # A shortcut for what nearly all posts have.
        case (only,) if only.source in MACHINES and case.is_current(*only.version):
            return {only.version: [only.draft]}
    claims = sorted(case.claims, key=StoredClaim.key)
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
            machines = unreplaced(sorted(machines, key=_sequence))
            judgements = _last_and_additions([claim.draft for claim in sorted(machines, key=_authority)])
            # A post that is judged again in full without a match no longer has that of an earlier attempt.
            matches = [c.draft for c in own if c.source == RULE and c.order >= machines[0].order]
            others = {claim.source: claim.draft for claim in own if claim.source not in (*MACHINES, RULE)}
            in_force[rev, cid] = [
                *_last_and_additions(matches),
                *judgements,
                *map(others.__getitem__, sorted(others)),
            ]
            if contents and rulings and standing(rulings[-1].draft):
                in_force[rev, cid].append(edited_after(rulings[-1].draft, judgements[0]))
    return in_force


def unreplaced(claims: list[StoredClaim]) -> list[StoredClaim]:
    """Of claims given oldest first, the last that judged all of the post and those that came after it.

    What a claim found may be in the very part that a later one could not read.
    """
    complete = (index for index, claim in enumerate(claims) if _is_complete(claim.draft))
    return claims[max(complete, default=0) :]


def _is_complete(draft: Decision) -> bool:
    return draft.judged and all(each.kind != "error" for each in draft.justification.evidence)


def _last_and_additions(drafts: list[Decision]) -> list[Decision]:
    """The last draft, and then each earlier one that adds a label or urgency."""
    kept = drafts[-1:]
    for draft in reversed(drafts[:-1]):
        found = {finding for each in kept for finding in findings(each)}
        if any(reason not in (None, draft.cause) for _, reason in findings(draft) - found):
            kept.append(draft)
    return kept


def _with_captions(ruling: Decision, claims: list[StoredClaim]) -> Decision:
    """A person may label a post before it is captioned. The captions then come with a machine's claim."""
    candidates = [ruling, *(claim.draft for claim in claims if claim.source in MACHINES)]
    captioned = (each.media for each in candidates if any(media.caption for media in each.media))
    return replace(ruling, media=next(captioned, ruling.media))


def _carried_report(case: Case, report: StoredClaim) -> StoredClaim:
    """Reports of a replaced version move to the newest, or any edit would take a profile out of the queue."""
    if case.counts(*report.version):
        return report
    return replace(report, rev=case.rev, draft=replace(report.draft, cid=case.cid))


def _in_force_on_account(case: Case) -> dict[Version, list[Decision]]:
    """An account has no content, so a claim's rev is its time. A ruling settles only what came before it."""
    in_force: dict[Version, list[Decision]] = {}
    for claim in reversed(case.claims):
        if claim.source == "human":
            return in_force | {claim.version: [claim.draft]}
        in_force.setdefault(claim.version, []).append(claim.draft)
    return in_force


def _sequence(claim: StoredClaim) -> tuple[int, int]:
    return claim.order, MACHINES.index(claim.source)


def _authority(claim: StoredClaim) -> tuple[bool, int, int]:
    """A failure to judge, however late, does not undo a judgement."""
    return claim.draft.judged, *_sequence(claim)


def _ruled_version(case: Case, ruling: StoredClaim) -> Version:
    """A ruling that was made before the ledger knew its version is on the first one with that content."""
    if ruling.rev != EARLIEST_REV:
        return ruling.version
    same = (c.version for c in case.claims if c.cid == ruling.cid and c.rev != EARLIEST_REV)
    return min(same, default=ruling.version)
