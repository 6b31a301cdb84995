"""Drafts are decisions that have no id or revision yet. Each claim makes one, and they can be merged."""

import msgspec
from msgspec.structs import replace

from streams.events import Claim, Decision, Justification, MediaSummary, ScoredLabel

_SEVERITY = ("approve", "review", "violation")


def draft_of(claim: Claim, *, by_machine: bool) -> Decision:
    """The decision that the claim would make alone. It never approves what could not be read."""
    post, ruling = claim.post, claim.ruling
    verdict, cause, why = ruling.verdict, ruling.cause, ruling.justification
    if (errors := post.errors()) and by_machine:
        why = replace(why, evidence=tuple(dict.fromkeys([*why.evidence, *errors])))
        if verdict != "violation":
            adds_nothing = verdict == "approve" or (cause == "unreadable" and not ruling.labels)
            suspicion = "" if adds_nothing else f" {why.summary}"
            why = replace(why, summary=f"Part of the post could not be read: {errors[0].text}.{suspicion}")
            verdict, cause = "review", "unreadable"
    models = post.models | claim.models
    for media in post.media:
        models |= media.models
    return Decision(
        id="",
        uri=post.uri,
        cid=post.cid or None,
        revision=0,
        verdict=verdict,
        cause=cause,
        stage=ruling.stage,
        risk=post.risk,
        score=ruling.score,
        labels=ruling.labels,
        justification=why,
        media=tuple(msgspec.convert(media, MediaSummary, from_attributes=True) for media in post.media),
        policy=claim.policy,
        models=models,
    )


def findings(draft: Decision) -> set[tuple[str, str | None]]:
    """What a draft holds against a post: its verdict, paired with each label, its cause and its urgency."""
    if draft.verdict == "approve":
        return set()
    reasons = (*(label.val for label in draft.labels), draft.cause, "urgent" if draft.urgent else None)
    return {(draft.verdict, reason) for reason in reasons}


def merge(drafts: list[Decision]) -> Decision:
    """The most severe verdict wins, with the labels and reasons of every draft that has it.

    Evidence that makes a post urgent is kept from all the drafts.
    """
    verdict = max((draft.verdict for draft in drafts), key=_SEVERITY.index)
    if len(drafts) == 1 or verdict == "approve":
        return drafts[0]
    agreeing = [draft for draft in drafts if draft.verdict == verdict]
    labels: dict[str, ScoredLabel] = {}
    for label in (label for draft in agreeing for label in draft.labels):
        labels[label.val] = max(labels.get(label.val, label), label, key=_lifetime)
    reasons = [draft.justification for draft in agreeing]
    evidence = (
        each
        for draft in drafts
        for each in draft.justification.evidence
        if draft.verdict == verdict or each.kind == "urgent"
    )
    why = Justification(
        summary=" ".join(reason.summary for reason in reasons),
        rules=tuple(dict.fromkeys(rule for reason in reasons for rule in reason.rules)),
        evidence=tuple(dict.fromkeys(evidence)),
    )
    models = {role: name for draft in reversed(agreeing) for role, name in draft.models.items()}
    media = drafts[0].media  # A trend's claim may be older than the captions.
    return replace(agreeing[0], labels=tuple(labels.values()), justification=why, media=media, models=models)


def merge_versions(drafts: list[Decision]) -> Decision:
    """Merge the drafts of several versions, given newest first. The result has the most severe verdict, with
    the labels of all that have it. It is about the newest version that has that verdict or an open review.

    A ruling on it settles earlier versions too, so the reviewer must see why they were flagged. The oldest,
    which Bluesky's app shows, always adds its reasons. Any other does only if it adds a finding.
    """
    worst, reviews = max(drafts, key=lambda draft: _SEVERITY.index(draft.verdict)), open_reviews(drafts)
    shown = next(draft for draft in drafts if draft is worst or draft in reviews)
    parts, found = [worst], findings(worst)
    for draft in drafts:
        oldest = draft is drafts[-1] and draft.cid != worst.cid
        on_account = draft.cid is None  # Each claim on an account has reasons of its own.
        if draft is not worst and (findings(draft) - found or oldest or on_account):
            found |= findings(draft)
            # A mere suspicion adds no label, and cites no rule.
            suspicion = replace(worst, cid=draft.cid, justification=replace(draft.justification, rules=()))
            parts.append(draft if draft.verdict == worst.verdict else suspicion)
    merged = merge([part if part.cid == shown.cid else _from_another_version(part) for part in parts])
    if shown.cid == worst.cid:
        return merged
    return replace(merged, cid=shown.cid, media=shown.media, stage=shown.stage)


def open_reviews(drafts: list[Decision]) -> list[Decision]:
    """The drafts that need a person. One that only suspects labels that the others apply does not."""
    applied = {label.val for draft in drafts if draft.verdict == "violation" for label in draft.labels}

    def is_answered(draft: Decision) -> bool:
        return draft.judged and bool(draft.labels) and all(label.val in applied for label in draft.labels)

    return [each for each in drafts if each.urgent or (each.verdict == "review" and not is_answered(each))]


def edited_after(ruling: Decision, draft: Decision) -> Decision:
    """A review of a profile that changed after a person labelled it, or any edit would shed the label."""
    why = Justification(summary="A moderator labelled this profile, and it has been edited since.")
    return replace(draft, verdict="review", cause="policy", labels=ruling.labels, justification=why)


def without_expired(draft: Decision, now: str) -> Decision:
    """The draft without the labels that have expired by that timestamp."""
    labels = tuple(label for label in draft.labels if _lifetime(label) > now)
    if labels or not draft.labels:
        return replace(draft, labels=labels)
    why = Justification(summary=f"{draft.justification.summary} That has expired.")
    return replace(draft, verdict="approve", cause=None, labels=(), justification=why)


def _lifetime(label: ScoredLabel) -> str:
    """Timestamps sort as text, and all of them before the word for a label that never expires."""
    return label.exp or "never"


def _from_another_version(draft: Decision) -> Decision:
    why = draft.justification
    # Places in another version's media mean nothing in this one's.
    evidence = tuple(replace(each, media=None, at_s=None) for each in why.evidence)
    why = replace(why, summary=f"In another version: {why.summary}", evidence=evidence)
    return replace(draft, justification=why)
