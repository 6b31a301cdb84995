"""What others ask of a case."""

from streams.events import Decision
from streams.ledger.case import MACHINES, Case, decide, standing


def withdrawn_since(case: Case | None, revision: int, cid: str | None, val: str) -> bool:
    """The ledger may be further on than the topic has been read, most of all after a restart."""
    if case is None or case.revision <= revision:
        return False
    return case.cid != cid or val not in standing(case.decision)


def ruled_at(case: Case, cid: str) -> float:
    """When a person last ruled on this version, or 0."""
    rulings = (held.order for held in case.claims if held.source == "human" and held.draft.cid == cid)
    return max(rulings, default=0) / 1000


def applied_at(case: Case, val: str) -> float:
    """When a standing label was put on this version. An edit that keeps a label skips a revision."""
    first = case.history[-1]
    for step in reversed(case.history[:-1]):
        if val not in step.labels or step.revision != first.revision - 1:
            break
        first = step
    return first.at


def backers(case: Case | None, val: str) -> list[Decision]:
    """The claims that apply a label, each as it would decide alone. Superseded ones do not count."""
    if case is None:
        return []
    claims = sorted(case.claims, key=lambda held: held.order)
    trends = {held.source: held.draft for held in claims if held.source not in (*MACHINES, "human")}
    judged = decide(case.without(*trends))
    return [draft for draft in (judged, *trends.values()) if draft and val in standing(draft)]


def verdict_of(case: Case, source: str) -> Decision | None:
    """The latest on the current version. A failure to read or judge it is no verdict."""
    claims = [
        held
        for held in case.claims
        if held.source == source and held.draft.cid == case.cid and held.draft.cause in (None, "unsure")
    ]
    return max(claims, key=lambda held: held.order).draft if claims else None


def approved_by_filter(case: Case) -> bool:
    return verdict_of(case, "filter") is not None
