"""How what a judge found becomes a ruling. Every judge goes through here."""

from collections.abc import Sequence
from typing import NamedTuple

from streams.events import Cause, Evidence, Justification, Ruling, ScoredLabel, StageName


class Finding(NamedTuple):
    label: str
    score: float
    certain: bool  # If false, the label is only suspected.
    reason: Justification  # Several findings may share one.


def build_ruling(
    findings: Sequence[Finding],
    *,
    stage: StageName,
    score: float | None,
    summary: str,
    evidence: Sequence[Evidence] = (),
    cause: Cause | None = None,
) -> Ruling:
    """Certain findings make a violation, and suspected ones a review. Give each label at most one finding.

    `summary` is used if there is no finding, and `evidence` is added to that of the findings.
    A post with a `cause`, such as a part that could not be read, is never approved.
    """
    certain = [finding for finding in findings if finding.certain]
    reported = certain or findings
    cause = None if certain else cause or ("unsure" if findings else None)
    reasons = dict.fromkeys(finding.reason for finding in reported)
    return Ruling(
        verdict="violation" if certain else "review" if cause else "approve",
        cause=cause,
        stage=stage,
        score=score,
        labels=tuple(ScoredLabel(val=finding.label, score=finding.score) for finding in reported),
        justification=Justification(
            summary=" ".join(reason.summary for reason in reasons) or summary,
            rules=tuple(rule for reason in reasons for rule in reason.rules),
            evidence=(*dict.fromkeys(each for reason in reasons for each in reason.evidence), *evidence),
        ),
    )
