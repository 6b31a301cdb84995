"""Drafts are decisions that have no id or revision yet. Each claim makes one, and they can be merged."""

import msgspec
from msgspec.structs import replace

from streams.events import Claim, Decision, Justification, MediaSummary, ScoredLabel


def draft_of(claim: Claim, *, by_machine: bool) -> Decision:
    """The decision that the claim would make alone. It never approves what could not be read."""
    post, ruling = claim.post, claim.ruling
    verdict, cause, why = ruling.verdict, ruling.cause, ruling.justification
    if (errors := post.errors()) and by_machine:
        why = replace(why, evidence=(*why.evidence, *errors))
        if verdict != "violation":
            suspicion = "" if verdict == "approve" else f" {why.summary}"
            why = replace(why, summary=f"Part of the post could not be read: {errors[0].text}.{suspicion}")
            verdict, cause = "review", "unreadable"
    models = post.models | claim.models
    for media in post.media:
        models |= media.models
    return Decision(
        id="",
        uri=post.uri,
        cid=post.cid,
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


def merge(drafts: list[Decision]) -> Decision:
    """The most severe verdict wins, with the labels and reasons of every draft that has it."""
    for verdict in ("violation", "review"):
        if agreeing := [draft for draft in drafts if draft.verdict == verdict]:
            break
    else:
        return drafts[0]
    if len(agreeing) == 1:
        return agreeing[0]
    labels: dict[str, ScoredLabel] = {}
    for label in (label for draft in agreeing for label in draft.labels):
        labels.setdefault(label.val, label)
    reasons = [draft.justification for draft in agreeing]
    why = Justification(
        summary=" ".join(reason.summary for reason in reasons),
        rules=tuple(dict.fromkeys(rule for reason in reasons for rule in reason.rules)),
        evidence=tuple(evidence for reason in reasons for evidence in reason.evidence),
    )
    models = {role: name for draft in reversed(agreeing) for role, name in draft.models.items()}
    return replace(agreeing[0], labels=tuple(labels.values()), justification=why, models=models)
