"""Questions about a case, for the labeler, the console and training."""

from streams.events import Decision
from streams.ledger.case import Case, standing
from streams.ledger.deciding import drafts_in_force


def withdrawn_since(case: Case | None, revision: int, cid: str | None, val: str) -> bool:
    """Whether the ledger withdrew a label after this revision. A reader of the topic may be far behind."""
    return case is not None and case.revision > revision and case.label_cids.get(val) != (cid or "")


def ruled_at(case: Case, cid: str) -> float:
    """When a person last ruled on this version, or 0."""
    return max((claim.ruled_at for claim in case.rulings if claim.cid == cid), default=0.0)


def applied_at(case: Case, val: str) -> float:
    """When a standing label was applied. One that was withdrawn and applied again skips a revision."""
    first = case.history[-1]
    for step in reversed(case.history[:-1]):
        if val not in step.labels or step.revision != first.revision - 1:
            break
        first = step
    return first.at


def supporting_drafts(case: Case | None, val: str) -> list[Decision]:
    """The claims in force that apply a label, each as the decision that it would make alone."""
    versions = drafts_in_force(case).values() if case else ()
    return [draft for drafts in versions for draft in drafts if val in standing(draft)]


def verdict_of(case: Case, source: str) -> Decision | None:
    """The source's latest verdict on the newest version. A failure to read or judge is no verdict."""
    claims = [c for c in case.claims if c.source == source and c.cid == case.cid and c.draft.judged]
    return max(claims, key=lambda claim: (claim.order, claim.rev)).draft if claims else None


def approved_by_filter(case: Case) -> bool:
    return verdict_of(case, "filter") is not None
