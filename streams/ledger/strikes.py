"""Strikes: enough labelled posts in a span of days give their account the label too, for a while.

The table `strikes` mirrors the labels that stand on posts, and an account's claim is a function of that
table. So an account's labels depend no more on the order of events than its posts' labels do.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol

import sqlalchemy as sa
from msgspec.structs import replace

from streams.events import Claim, Evidence, Justification, Ruling, ScoredLabel
from streams.ledger.accounts import account_subject
from streams.ledger.case import Case, standing
from streams.ledger.deciding import drafts_in_force
from streams.ledger.text_values import TEXT_VALUES
from streams.ledger.updates import apply_event
from streams.revs import local_rev
from streams.storage.database import Database, among, delete_among, upsert
from streams.storage.schema import label_outbox, strikes
from streams.times import DAY_S, timestamp, to_the_second

SOURCE = "strikes"
RENEWALS = 30  # Further strikes prolong a label at most this often in its term, to spare the label budget.
STRIKES_SHOWN = 10

_c = strikes.c
# The ledger goes on applying a label that the operator took back or kept private, but it is no strike.
_WITHHELD = sa.exists().where(
    label_outbox.c.uri == _c.uri,
    label_outbox.c.val.in_([_c.val, sa.case(TEXT_VALUES, value=_c.val, else_=_c.val)]),
    label_outbox.c.withheld.in_(["retracted", "discarded", "trial"]),
)


class StrikeRule(Protocol):
    @property
    def posts(self) -> int: ...
    @property
    def days(self) -> float: ...
    @property
    def label_days(self) -> float: ...


class StrikePolicy(Protocol):
    """The part of the policy that the ledger needs."""

    @property
    def version(self) -> str: ...
    @property
    def strikes(self) -> Mapping[str, StrikeRule]: ...
    def trusts(self, did: str) -> bool: ...


class Strike(NamedTuple):
    at: float  # When the post was made.
    uri: str
    val: str
    did: str


_STRIKES = sa.select(*(_c[name] for name in Strike._fields)).where(~_WITHHELD)


def strikes_of(case: Case | None) -> set[Strike]:
    """One for each label on a network post, dated by the earliest version that has the label."""
    if not (case and any(claim.posted_at and claim.draft.verdict == "violation" for claim in case.claims)):
        return set()
    if not case.uri.startswith(f"at://{case.did}/"):  # A file's row can name any author.
        return set()
    dates: dict[str, float] = {}
    for (_, cid), drafts in drafts_in_force(case).items():
        at = min(claim.posted_at for claim in case.claims if claim.cid == cid)
        for val in (val for draft in drafts for val in standing(draft)):
            dates[val] = min(at, dates.get(val, at))
    return {Strike(at, case.uri, val, case.did) for val, at in dates.items() if at}


def record(connection: sa.Connection, before: Mapping[str, Case], after: Iterable[Case]) -> set[Strike]:
    """Bring the table in line with the cases, and return the strikes that were added or removed."""
    changed: set[Strike] = set()
    rows = []
    for case in after:
        old, new = strikes_of(before.get(case.uri)), strikes_of(case)
        if old != new:
            changed |= old ^ new
            rows += [strike._asdict() for strike in new]
    delete_among(connection, _c.uri, {strike.uri for strike in changed})
    upsert(connection, strikes, rows)
    return changed


def load_strikes(
    connection: sa.Connection, policy: StrikePolicy, now: float, dids: Collection[str] | None = None
) -> dict[str, list[Strike]]:
    """The strikes that can still bear on a label, for these accounts or for all."""
    if not policy.strikes:
        return {}
    # Twice the term covers the period within which `earned` looks back from the latest strike.
    reach_s = max(rule.days + 2 * rule.label_days for rule in policy.strikes.values()) * DAY_S
    query = _STRIKES.where(_c.val.in_(policy.strikes), _c.at > now - reach_s)
    queries = [query] if dids is None else [query.where(these) for these in among(_c.did, dids)]
    found = defaultdict(list)
    for strike in (Strike._make(row) for each in queries for row in connection.execute(each)):
        found[strike.did].append(strike)
    return found


def unanswered(account: Case, against: Iterable[Strike]) -> list[Strike]:
    """The strikes that no ruling on the account has ended, the oldest first."""
    ended_at = {val: claim.ruled_at for claim in account.claims for val in claim.ends_strikes}
    return sorted(strike for strike in against if strike.at > ended_at.get(strike.val, 0))


def labels_in_question(database: Database, account: Case, policy: StrikePolicy, now: float) -> set[str]:
    """The labels that the account has, is suspected of or has earned. Any ruling on it decides these."""
    with database.read() as connection:
        against = load_strikes(connection, policy, now, [account.uri]).get(account.uri, ())
    found = [
        label for drafts in drafts_in_force(account).values() for each in drafts for label in each.labels
    ]
    return {label.val for label in (*found, *(label for label, _ in earned(account, against, policy, now)))}


def earned(
    account: Case, against: Iterable[Strike], policy: StrikePolicy, now: float
) -> Iterator[tuple[ScoredLabel, list[Strike]]]:
    """Each label that the strikes earn, with those that earn it."""
    against = unanswered(account, against)
    for val, rule in sorted(policy.strikes.items()):
        own, term_s = [strike for strike in against if strike.val == val], rule.label_days * DAY_S
        ends = [
            end
            for end in range(rule.posts - 1, len(own))
            if own[end].at - own[end - rule.posts + 1].at <= rule.days * DAY_S
        ]
        if ends:
            periods = [own[end].at // (term_s / RENEWALS) for end in ends]
            end = ends[periods.index(periods[-1])]
            if (exp := timestamp(own[end].at + term_s)) > timestamp(now):
                yield ScoredLabel(val=val, score=1.0, exp=exp), own[end - rule.posts + 1 : end + 1]


def recount(account: Case, against: Iterable[Strike], policy: StrikePolicy, now: float) -> Case:
    """The account's case, with a new claim if its strikes no longer say what the last one did."""
    ruling, in_force = _ruling(account, against, policy, now), drafts_in_force(account)
    last = next((c.draft for c in account.claims if c.source == SOURCE and c.version in in_force), _NO_LABEL)
    if (last.verdict, last.justification) == (ruling.verdict, ruling.justification):
        return account
    subject = replace(account_subject(account.uri, now), rev=local_rev(after=account.latest_rev))
    return apply_event(account, Claim(post=subject, source=SOURCE, ruling=ruling, policy=policy.version))


_NO_LABEL = Ruling(
    verdict="approve",
    stage="account",
    justification=Justification(summary="The account's strikes no longer earn a label."),
)


def _ruling(account: Case, against: Iterable[Strike], policy: StrikePolicy, now: float) -> Ruling:
    if not (found := list(earned(account, against, policy, now))):
        return _NO_LABEL
    summaries = [
        f"The account had {len(run)} post{'s' * (len(run) > 1)} labelled {label.val} within"
        f" {policy.strikes[label.val].days:g} days, which earns it that label until {label.exp}."
        for label, run in found
    ]
    evidence = tuple(
        Evidence(kind="strike", text=f"{strike.uri} ({strike.val}, {to_the_second(strike.at)})")
        for _, run in found
        for strike in run[-STRIKES_SHOWN:]
    )
    trusted = policy.trusts(account.uri)
    return Ruling(
        verdict="review" if trusted else "violation",
        cause="policy" if trusted else None,
        stage="account",
        labels=tuple(label for label, _ in found),
        justification=Justification(summary=" ".join(summaries), evidence=evidence),
    )
