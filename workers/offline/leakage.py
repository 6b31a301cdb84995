"""What the filter lets slip, by its audit sample, and what machines label wrongly, by people's decisions."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import msgspec
from msgspec.structs import astuple
from scipy.special import betaincinv

from models.evaluation.statistics import TAIL, Estimate
from streams.events import Post
from streams.ledger.case import Case, decide, standing
from streams.ledger.queries import approved_by_filter, verdict_of
from streams.ledger.scan import newest
from workers.resources import Resources


class Leakage(msgspec.Struct, frozen=True, kw_only=True):
    """Of one filter. Where a person ruled on a post, that counts, and not the actor's verdict."""

    filter: str
    approved: int  # Posts that it approved, or would have but for the audit.
    audited: int  # Those of them that the actor judged,
    leaked: int  # and found to be violations.
    caught: int  # Violations among the posts that it passed on.
    leakage: Estimate | None  # The share of its approvals that are violations,
    flagged: Estimate | None  # or violations or reviews.
    missed: Estimate | None  # The share of all violations that it approves.


class OverRemoval(msgspec.Struct, frozen=True, kw_only=True):
    label: str  # Or `any`, for posts with any label, which are overturned if they keep none.
    reviewed: int
    overturned: int
    rate: Estimate | None


class LiveReport(msgspec.Struct, frozen=True):
    posts: int
    filters: list[Leakage]  # The most recently used first.
    over_removal: list[OverRemoval]


def measure(resources: Resources, since: float, most: int) -> LiveReport:
    """Leakage is over the `most` newest posts since then, and over-removal over all decisions since."""
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    posts = 0
    for post, case in _newest(resources, since, most):
        posts += 1
        if name := post.models.get("filter"):
            tallies[name].update(_events(post, case))
    return LiveReport(posts, [_leakage(*each) for each in tallies.items()], _over_removal(resources, since))


def _newest(resources: Resources, since: float, most: int) -> Iterator[tuple[Post, Case]]:
    for page in newest(resources.database, since, most):
        cases = resources.archive.cases(post.uri for post in page)
        yield from ((post, cases[post.uri]) for post in page if post.uri in cases)


def _events(post: Post, case: Case) -> list[str]:
    if approved_by_filter(case) and not post.audited:
        return ["approved"]  # Even if a report brought it to the actor later, it is no fair sample.
    actor = verdict_of(case, "actor")
    final = verdict_of(case, "human") or actor
    if not post.audited:
        return ["caught"] if final and final.verdict == "violation" else []
    return ["approved", "audited", final.verdict] if actor and final else ["approved"]


def _leakage(name: str, tally: Counter[str]) -> Leakage:
    leakage = _rate(tally["violation"], tally["audited"])
    missed = None
    if leakage and (tally["caught"] or tally["violation"]):
        slipped = (rate * tally["approved"] for rate in astuple(leakage))
        missed = Estimate(*(each / (each + tally["caught"]) for each in slipped))
    return Leakage(
        filter=name,
        approved=tally["approved"],
        audited=tally["audited"],
        leaked=tally["violation"],
        caught=tally["caught"],
        leakage=leakage,
        flagged=_rate(tally["violation"] + tally["review"], tally["audited"]),
        missed=missed,
    )


def _over_removal(resources: Resources, since: float) -> list[OverRemoval]:
    reviewed: Counter[str] = Counter(any=0)
    overturned: Counter[str] = Counter()
    for case in resources.archive.standing():
        if not (human := verdict_of(case, "human")) or case.history[-1].at < since:
            continue
        if applied := standing(decide(case.without("human"))).keys():
            reviewed.update(["any", *applied])
            overturned.update([*(applied - standing(human).keys()), *([] if standing(human) else ["any"])])
    return [
        OverRemoval(
            label=label, reviewed=count, overturned=overturned[label], rate=_rate(overturned[label], count)
        )
        for label, count in reviewed.most_common()
    ]


def _rate(hits: int, among: int) -> Estimate | None:
    """With Clopper and Pearson's interval. Leaks are few, and a bootstrap of few is far too narrow."""
    if not among:
        return None
    low = betaincinv(hits, among - hits + 1, TAIL) if hits else 0
    high = betaincinv(hits + 1, among - hits, 1 - TAIL) if hits < among else 1
    return Estimate(hits / among, float(low), float(high))
