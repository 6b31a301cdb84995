"""Turns a judge's findings into a ruling under the policy's actions. Every judge uses this."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from models.policy import Policy
from streams.events import (
    EVIDENCE_KINDS,
    Cause,
    Evidence,
    Justification,
    Post,
    Ruling,
    ScoredLabel,
    StageName,
)


class Finding(NamedTuple):
    label: str
    score: float
    certain: bool  # If false, the label is only suspected.
    reason: Justification  # Several findings may share one.


def build_ruling(
    policy: Policy,
    findings: Sequence[Finding],
    *,
    stage: StageName,
    score: float | None,
    summary: str = "No rule is broken.",
    evidence: Sequence[Evidence] = (),
    cause: Cause | None = None,
) -> Ruling:
    """Certain findings make a violation, unless their label's action is `review`. Others make a review.

    Give each label at most one finding. `summary` is used if there is none, and `evidence` is added to
    theirs. A post with a `cause`, such as a part that could not be read, is never approved.
    """
    findings = [finding for finding in findings if policy.action(finding.label) != "off"]
    labelled = [
        finding for finding in findings if finding.certain and policy.action(finding.label) == "label"
    ]
    if labelled:
        cause = None
    elif any(finding.certain for finding in findings):
        cause = "policy"
    elif findings:
        cause = cause or "unsure"
    reported = labelled or findings
    reasons = dict.fromkeys(finding.reason for finding in reported)
    # These stay beside a violation, so that intent neither hides abuse nor is hidden by it.
    urgent = [urgent_evidence(finding.label) for finding in findings if policy.is_urgent(finding.label)]
    found = [each for reason in reasons for each in reason.evidence]
    return Ruling(
        verdict="violation" if labelled else "review" if cause else "approve",
        cause=cause,
        stage=stage,
        score=score,
        labels=tuple(ScoredLabel(val=finding.label, score=finding.score) for finding in reported),
        justification=Justification(
            summary=" ".join(reason.summary for reason in reasons) or summary,
            rules=tuple(rule for reason in reasons for rule in reason.rules),
            evidence=tuple(dict.fromkeys([*found, *evidence, *urgent])),
        ),
    )


def urgent_evidence(label: str) -> Evidence:
    return Evidence(kind="urgent", text=f"A person should see this at once, as it may fall under {label}.")


def place_of(evidence: Evidence) -> str:
    """Where the evidence is, as the start of a sentence."""
    alt_text = evidence.kind == "text" and evidence.media is not None
    place = "The alt text" if alt_text else EVIDENCE_KINDS[evidence.kind].in_summary
    return place if evidence.at_s is None else "{} at {}:{:02}".format(place, *divmod(int(evidence.at_s), 60))


def is_urgent(policy: Policy, ruling: Ruling) -> bool:
    """Whether a person must see the post. No precedent may clear such a ruling."""
    marked = any(each.kind == "urgent" for each in ruling.justification.evidence)
    return marked or any(policy.is_urgent(label.val) for label in ruling.labels)


def apply_actions(policy: Policy, ruling: Ruling) -> Ruling:
    """Build a ruling again if it was made without regard to actions, as by a plug-in or a trend head."""
    affected = any(label.val in policy.actions for label in ruling.labels)
    if not affected or ruling.verdict == "approve" or ruling.cause == "policy":
        return ruling
    certain = ruling.verdict == "violation"
    findings = [Finding(label.val, label.score, certain, ruling.justification) for label in ruling.labels]
    cause = None if ruling.cause == "unsure" else ruling.cause
    return build_ruling(policy, findings, stage=ruling.stage, score=ruling.score, cause=cause)


def leave_to_people(policy: Policy, ruling: Ruling, post: Post) -> Ruling:
    """The last step of every machine's ruling: a trusted author or a profile gets a review, not a label."""
    trusted, on_profile = policy.trusts(post.did), post.is_profile and policy.profiles == "review"
    if ruling.verdict != "violation" or not (trusted or on_profile):
        return ruling
    why, reason = ruling.justification, "The author is trusted" if trusted else "This is a profile"
    why = replace(why, summary=f"{why.summary} {reason}, so a person decides.")
    return replace(ruling, verdict="review", cause="policy", justification=why)
