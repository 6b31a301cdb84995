"""What people do to a post, profile or account: rule on it, or ask for it to be judged again."""

import time
from collections.abc import Collection, Mapping

import msgspec
from msgspec.structs import replace

from models.judges.precedents import Precedent
from models.policy import Policy
from streams.atproto.record_types import parse_uri, subject_name
from streams.atproto.syntax import is_account
from streams.errors import Misconfigured
from streams.events import Claim, Decision, Justification, Media, Post, Ruling, ScoredLabel
from streams.ledger import blob_uses, strikes
from streams.ledger.accounts import account_subject
from streams.ledger.archive import Archive, load_cases
from streams.ledger.case import EARLIEST_REV, Case, expiry, standing
from streams.ledger.queries import ruled_at
from streams.storage import kv
from streams.storage.database import Database
from streams.storage.kv import VersionedKV
from streams.storage.schema import cases
from streams.times import DAY_S, timestamp
from streams.topics import VERDICTS, Message, admit
from workers.registry.precedents import store_precedents, withdraw_precedents
from workers.registry.snapshot import Registry

REVIEWER = "reviewer"
MAX_LABEL_DAYS = 3650


def rule(
    database: Database,
    registry: Registry,
    uri: str,
    labels: Collection[str],
    *,
    cid: str | None = None,
    reason: str = "",
    reviewer: str | None = None,
    at: float | None = None,
    teach: bool = True,
    expiries: Mapping[str, str | None] | None = None,
    left_to_strikes: Collection[str] = (),
) -> Message:
    """Give the claim that these labels, and no others, apply. Submit it, then close the post's appeals.

    `cid` is the version that the person saw, by default the newest. Of two rulings on one version, the one
    with the later `at` counts. With `teach`, an archived post becomes a precedent. A rule that the reason
    quotes is cited. The `reviewer` is named in the decision's `models`, which no labeler publishes.

    `expiries` says when an account's labels expire, where the person chose that. The labels that are
    `left_to_strikes` were not ruled on, so they stand for as long as the account's strikes earn them.
    """
    now = registry.snapshot()
    case, archived = Archive(database).case(uri), Archive(database).post(uri)
    decision = case.decision if case else None
    # A label that already stands may be kept, even if the trend head that it came from is retired.
    if unknown := set(labels) - {*now.labels, *standing(decision)}:
        raise Misconfigured(f"the policy and the heads have no label {min(unknown)!r}")
    cid = cid or (case.cid if case else "")
    at = at or next_ruling_time(case, cid)
    exp, ended = dict(expiries or {}), set[str]()
    if is_account(uri, cid):
        post, policy = account_subject(uri, at), registry.policies.of_the_workers() or now.policy
        exp = _default_expiries(policy, decision, at) | exp
        # Only the strikes for the labels that are decided end, so the dismissal of a report ends none.
        decided = strikes.labels_in_question(database, case or Case(uri, uri), policy, at)
        ended = decided.union(labels).difference(left_to_strikes)
    elif any(exp.values()):
        raise Misconfigured("only an account's label can expire")
    elif not cid:
        raise Misconfigured(f"there is no post {uri!r} in the ledger")
    else:
        post = archived if archived and archived.cid == cid else _post_from_case(uri, cid, case)
        post = replace(post, rev=case.rev_of(cid) if case else post.rev)
    if teach and post.embedding and post.passages() and _rests_on_content(post, case, labels):
        store_precedents(VersionedKV(database), [Precedent.of(post, labels, now.policy.version_for(labels))])
        erase_if_deleted(database, post)
    else:
        withdraw_precedents(VersionedKV(database), uri, labels)
    quoted = tuple(id for id, each in now.policy.rules.items() if each.text in reason)
    subject = f"this {subject_name(uri, cid)}"
    found = f"labelled {subject} {', '.join(sorted(labels))}" if labels else f"approved {subject}"
    ruling = Ruling(
        verdict="violation" if labels else "approve",
        stage="human",
        labels=tuple(ScoredLabel(val=val, score=1.0, exp=exp.get(val)) for val in sorted(set(labels))),
        justification=Justification(summary=f"A moderator {found}. {reason}".strip(), rules=quoted),
    )
    models = {REVIEWER: reviewer} if reviewer else {}
    return VERDICTS.message(
        Claim(
            post=post,
            source="human",
            ruling=ruling,
            policy=now.policy.version,
            models=models,
            ruled_at_ms=round(at * 1000),
            ends_strikes=tuple(sorted(ended)),
        )
    )


def expiring_after(days: float | None, labels: Collection[str]) -> dict[str, str]:
    """The `expiries` for a ruling whose labels last so many days, if a person named any."""
    if days is None:
        return {}
    if not 0 < days <= MAX_LABEL_DAYS:
        raise Misconfigured(f"a label lasts for more than 0 days, and at most {MAX_LABEL_DAYS:,}")
    return dict.fromkeys(labels, timestamp(time.time() + days * DAY_S))


def next_ruling_time(case: Case | None, cid: str) -> float:
    """Now, to the millisecond, but after the last ruling on this version even if the clock was set back."""
    return round(max(time.time(), ruled_at(case, cid) + 0.001 if case else 0), 3)


def judge_again(database: Database, uri: str, fetched: Post | None = None) -> Message | None:
    """Give the message that sends a post to the actor, or None where that could change nothing.

    `fetched` is the post from its PDS, for one that the archive does not hold.
    """
    case = Archive(database).case(uri)
    post = Archive(database).post(uri) or fetched
    if not post or (case and (case.deleted or ruled_at(case, post.cid))):
        return None
    if case and case.cid and post.cid not in (case.cid, case.decided_cid):  # An edit is being judged anyway.
        return None
    rev, attempt = (case.rev_of(post.cid), case.next_attempt) if case else (EARLIEST_REV, 1)
    return admit(replace(post, rev=rev, attempt=attempt, retries=0, retry_at=0))


def erase_if_deleted(database: Database, post: Post, folder: str | None = None) -> None:
    """Call this after storing anything made from a post, in case the post was deleted a moment earlier."""
    with database.write([post.did]) as connection:
        case = load_cases(connection, cases.c.uri, [post.uri]).get(post.uri)
        if case and case.deleted:
            kv.erase_made_from(connection, [post.uri])
            blob_uses.keep(connection, {(folder, post.uri): 0} if folder else {})


def _rests_on_content(post: Post, case: Case | None, labels: Collection[str]) -> bool:
    """Whether a ruling says anything about other posts with the content that was read in this one."""
    if case and case.in_group:
        return False
    drafts = [claim.draft for claim in case.claims] if case else []
    if not labels:  # An urgent post is approved because it should get no label, not because it is harmless.
        return not any(each.urgent for each in drafts)
    # A label may be for a part that could not be read, or for another version that was flagged.
    others = (each for each in drafts if each.cid != post.cid)
    return not post.errors() and all(each.verdict == "approve" for each in others)


def _default_expiries(policy: Policy, decision: Decision | None, at: float) -> dict[str, str | None]:
    """An account's label keeps its expiry, so that an appeal cannot prolong it. A new one lasts as long as
    strikes would make it, and for good if it has none."""
    terms = {val: timestamp(at + rule.label_days * DAY_S) for val, rule in policy.strikes.items()}
    return {**terms, **{val: expiry(decision, val) for val in standing(decision)}}


def _post_from_case(uri: str, cid: str, case: Case | None) -> Post:
    """Rebuild, from its case, as much as is known of a post that the archive does not hold."""
    if case and cid in (case.cid, case.decided_cid):
        summaries = case.decision.media if case.decision and case.decision.cid == cid else ()
        media = tuple(msgspec.convert(summary, Media, from_attributes=True) for summary in summaries)
        return Post(uri=uri, cid=cid, did=case.did, rev=case.rev, seen_at=time.time(), media=media)
    if not (name := parse_uri(uri)):
        raise Misconfigured(f"the ledger has no version {cid!r} of {uri!r}")
    return Post(uri=uri, cid=cid, did=name.did, rev=EARLIEST_REV, seen_at=time.time())
