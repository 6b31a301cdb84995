"""Applying events to a case, as pure functions. Any order or repetition of them gives the same claims."""

from collections import defaultdict

from msgspec.structs import replace

from streams.atproto.record_types import parse_uri
from streams.atproto.syntax import TID, tid, time_of
from streams.events import Claim, Delete, Edit, Justification, Post, digest
from streams.ledger.case import EARLIEST_REV, MACHINES, REPORTS, RULE, Case, StoredClaim, outlasts_edits
from streams.ledger.deciding import unreplaced
from streams.ledger.drafts import draft_of, findings
from streams.revs import is_local

VERSIONS_KEPT = 16
_NOT_IN_RULES = ("captioner", "frames")  # Exact rules read neither captions nor frame embeddings.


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
            if claim.key() not in map(StoredClaim.key, case.claims):
                case = replace(case, claims=(*case.claims, claim))
    return _pruned(case)


def undo_deletion(case: Case, rev: str) -> Case:
    """The account is back, so what only its deletion at `rev` had removed can be decided again."""
    if not rev or case.deleted_rev != rev:
        return case
    if case.is_account:
        return _pruned(replace(case, deleted_rev=""))
    return replace(case, deleted_rev="", rev="", cid="") if case.deleted else replace(case, deleted_rev="")


def _pruned(case: Case) -> Case:
    """Keep every ruling, and those of the other claims that can still affect the decision.

    An author can delete a record, or on their own PDS the whole account, and then bring it back. So a
    deletion only suspends earlier rulings, and erases their words. `forget`, whose rev is local, erases them.
    """
    if case.suspended:
        case = replace(case, claims=(*case.suspended, *case.claims), suspended=())
    kept, suspended = list[StoredClaim](), list[StoredClaim]()
    for claim in {claim.key(): claim for claim in case.claims}.values():
        if claim.source != "human":
            kept += [claim] if _may_matter(case, claim) else []
        elif _latest_rev(claim) > case.deleted_rev:
            kept.append(claim)
        elif not is_local(case.deleted_rev):
            # A record's rulings name its content, so they can apply again to a later record of that URI.
            (suspended if case.deleted or case.is_account else kept).append(_without_words(claim))
    claims = _latest_on_account(kept) if case.is_account else _bounded(kept)
    return replace(case, claims=claims, suspended=tuple(suspended))


def _latest_rev(ruling: StoredClaim) -> str:
    """A version whose rev is unknown may be as new as the ruling."""
    return tid(ruling.ruled_at) if ruling.rev == EARLIEST_REV else ruling.rev


def _without_words(ruling: StoredClaim) -> StoredClaim:
    why = Justification(summary="A moderator ruled on this before it was deleted.")
    media = tuple(replace(each, caption=None) for each in ruling.draft.media)
    return replace(ruling, draft=replace(ruling.draft, justification=why, media=media))


def _rule_claims(claim: Claim) -> list[Claim]:
    """An exact match arrives with the pipeline's claim, so the post is never approved in the meantime."""
    if not (claim.source in MACHINES and (match := claim.post.matched)):
        return []
    # The match names only the models that can have had a part in it, since a retraction goes by those.
    media = tuple(
        replace(each, models={role: name for role, name in each.models.items() if role not in _NOT_IN_RULES})
        for each in claim.post.media
    )
    post = replace(claim.post, models={}, media=media)
    return [Claim(post=post, source=RULE, ruling=match.ruling, policy=match.policy)]


def _latest_on_account(claims: list[StoredClaim]) -> tuple[StoredClaim, ...]:
    """Every ruling and each other source's latest claim, the oldest first."""
    claims = sorted((each for each in claims if not each.cid), key=lambda c: (c.rev, c.order, c.source))
    latest = {claim.source: claim for claim in claims}
    return tuple(claim for claim in claims if claim.source == "human" or claim is latest[claim.source])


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


def _advance(case: Case, rev: str, cid: str) -> Case:
    return replace(case, rev=rev, cid=cid) if (rev, cid) > (case.rev, case.cid) else case


def _may_matter(case: Case, claim: StoredClaim) -> bool:
    if case.is_account:
        return claim.rev > case.deleted_rev
    if claim.source == REPORTS:  # Each sums up the reports so far, so a case keeps only the last.
        reports = [each for each in case.claims if each.source == REPORTS]
        if outlasts_edits(case.uri, claim.rev):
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
    attempts = defaultdict(list)
    for claim in sorted(claims, key=StoredClaim.key):
        attempts[claim.version, claim.source].append(claim)
    newest = {
        (source, finding): version
        for version, source in sorted(attempts)
        for claim in unreplaced(attempts[version, source])
        for finding in findings(claim.draft)
    }
    kept = {versions[0], *versions[-VERSIONS_KEPT:], *newest.values()}
    return tuple(claim for claim in claims if claim.source == "human" or claim.version in kept)
