"""The claims that a trend head makes on the posts that it matches, or no longer matches."""

from collections.abc import Sequence

from models.judges.ruling import apply_actions, leave_to_people
from models.trends.head import Match, TrendHead
from streams.events import Claim, Justification, Post, Ruling, digest
from streams.ledger.case import Case, StoredClaim
from streams.storage.database import Database
from streams.trends.matches import record_matches
from workers.registry.snapshot import Snapshot

_NO_MATCH = Ruling(verdict="approve", stage="trend", justification=Justification(summary="No match."))


def claim_matches(
    database: Database, now: Snapshot, head: TrendHead, matches: Sequence[Match]
) -> list[Claim]:
    """Record the matches and give their claims. Send those only if a later snapshot has the same head.

    Then a command that retires the head afterwards is sure to find the matches, and to withdraw them.
    """
    record_matches(database, head.name, head.revision, [match.post for match in matches])
    return claims_on(now, head, matches)


def claims_on(now: Snapshot, head: TrendHead, matches: Sequence[Match]) -> list[Claim]:
    examples = now.trend_heads.examples[head.name]
    return [_claim(now, head, match.post, head.ruling(match, examples, now.policy)) for match in matches]


def withdrawals(now: Snapshot, head: TrendHead, posts: Sequence[Post]) -> list[Claim]:
    return [_claim(now, head, post, _NO_MATCH) for post in posts]


def latest_claim(head: TrendHead, case: Case) -> StoredClaim | None:
    own = [claim for claim in case.claims if claim.source == _source(head)]
    return max(own, key=lambda claim: claim.order, default=None)


def matched_by_predecessor(head: TrendHead, case: Case) -> bool:
    """Whether the latest claim under this head's name came from earlier weights."""
    last = latest_claim(head, case)
    return last is not None and last.draft.models.get(last.source) != _model(head)


def _claim(now: Snapshot, head: TrendHead, post: Post, ruling: Ruling) -> Claim:
    return Claim(
        post=post,
        source=_source(head),
        ruling=leave_to_people(now.policy, apply_actions(now.policy, ruling), post),
        policy=now.policy.version,
        models={_source(head): _model(head)},
        head_revision=head.revision,
    )


def _source(head: TrendHead) -> str:
    return f"trend:{head.name}"


def _model(head: TrendHead) -> str:
    return digest(head.weights)[:12]
