"""Live error rates: the filter's from its audit sample, and wrong labels from people's decisions."""

from collections import Counter, defaultdict

import msgspec
from msgspec.structs import astuple

from models.evaluation.outcomes import is_flagged
from models.evaluation.statistics import Estimate, exact_share
from streams.ledger.archive import Archive
from streams.ledger.case import Case, standing
from streams.ledger.deciding import decide
from streams.ledger.queries import approved_by_filter, verdict_of
from streams.storage.database import Database


class Leakage(msgspec.Struct, frozen=True, kw_only=True):
    """One filter's figures. A person's ruling on a post replaces the actor's verdict."""

    filter: str
    approved: int  # Posts that it approved, or would have but for the audit.
    audited: int  # Approved posts that the actor judged too.
    leaked: int  # Audited posts that were violations.
    caught: int  # Violations among the posts that it passed on.
    leakage: Estimate | None  # The share of its approvals that are violations.
    flagged: Estimate | None  # The share of its approvals that are violations or reviews.
    missed: Estimate | None  # The share of all violations that it approves.


class OverRemoval(msgspec.Struct, frozen=True):
    label: str  # Or `any`, for posts with any label, which are overturned if they keep none.
    reviewed: int
    overturned: int
    rate: Estimate | None


class LiveReport(msgspec.Struct, frozen=True):
    posts: int
    filters: list[Leakage]  # The most recently used first.
    over_removal: list[OverRemoval]


class _Filtered(msgspec.Struct):
    """The fields of a `Post` that say what the filter did with it."""

    models: dict[str, str] = {}
    audited: bool = False


def measure(database: Database, since: float, most: int) -> LiveReport:
    """Leakage is over the `most` newest posts since then. Over-removal is over all decisions since then."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    archive, posts = Archive(database), 0
    for post, case in archive.newest(since, most, _Filtered):
        posts += 1
        if name := post.models.get("filter"):
            for outcome in _outcomes(post, case):
                counts[name][outcome] += 1
    return LiveReport(posts, [_leakage(*each) for each in counts.items()], _over_removal(archive, since))


def _outcomes(post: _Filtered, case: Case) -> list[str]:
    if approved_by_filter(case) and not post.audited:
        return ["approved"]  # A later verdict, as after a report, is not part of the random sample.
    actor = verdict_of(case, "actor")
    final = verdict_of(case, "human") or actor
    if not post.audited:
        return ["caught"] if is_flagged(final) else []
    if not (actor and final):
        return ["approved"]
    return ["approved", "audited", "violation" if is_flagged(final) else final.verdict]


def _leakage(name: str, counts: Counter[str]) -> Leakage:
    leakage = exact_share(counts["violation"], counts["audited"])
    missed = None
    if leakage and (counts["caught"] or counts["violation"]):
        leaks = (rate * counts["approved"] for rate in astuple(leakage))
        missed = Estimate(*(each / (each + counts["caught"]) for each in leaks))
    return Leakage(
        filter=name,
        approved=counts["approved"],
        audited=counts["audited"],
        leaked=counts["violation"],
        caught=counts["caught"],
        leakage=leakage,
        flagged=exact_share(counts["violation"] + counts["review"], counts["audited"]),
        missed=missed,
    )


def _over_removal(archive: Archive, since: float) -> list[OverRemoval]:
    reviewed: Counter[str] = Counter(any=0)
    overturned: Counter[str] = Counter()
    for case in archive.standing():
        if case.is_account or not (human := verdict_of(case, "human")) or case.history[-1].at < since:
            continue
        if applied := standing(decide(case.without("human"))).keys():
            reviewed.update(["any", *applied])
            overturned.update([*(applied - standing(human).keys()), *([] if standing(human) else ["any"])])
    return [
        OverRemoval(label, count, overturned[label], exact_share(overturned[label], count))
        for label, count in reviewed.most_common()
    ]
