"""What the ledger holds against an account, and which accounts a change of policy would label."""

import time
from collections.abc import Mapping
from types import MappingProxyType

import msgspec
import sqlalchemy as sa

from models.policy import Policy
from streams.events import Decision
from streams.ledger.archive import Archive
from streams.ledger.case import Case
from streams.ledger.strikes import Strike, earned, load_strikes, unanswered
from streams.storage.database import Database
from streams.storage.schema import cases, reports, reviews
from streams.times import DAY_S

RECORDS_SHOWN = 100


class StrikeCount(msgspec.Struct):
    """How near an account is to a label: it `has` so many strikes in the last `days`, and `needs` so many."""

    val: str
    has: int
    needs: int
    days: float


class FlaggedRecord(msgspec.Struct):
    """A post or profile that is labelled, in review, ruled on or reported."""

    decision: Decision
    decided_at: float
    reporters: int


class AccountSummary(msgspec.Struct):
    records: int  # The posts and profiles that the ledger has a row for, including tombstones.
    flagged: int
    newest_flagged: list[FlaggedRecord]
    strikes: list[StrikeCount]


class AccountChange(msgspec.Struct, order=True):
    val: str
    earns: bool  # If false, the account's strikes earn the label now, and would not.
    did: str


def summarise_account(database: Database, policy: Policy, did: str) -> AccountSummary:
    own, now = (cases.c.did == did) & (cases.c.uri != did), time.time()
    reporters = (
        sa.select(sa.func.count(reports.c.reporter.distinct()))
        .where(reports.c.uri == cases.c.uri, ~reports.c.appeal)
        .scalar_subquery()
    )
    in_review = sa.exists().where(reviews.c.uri == cases.c.uri)
    is_flagged = cases.c.record.is_not(None) & (cases.c.expires_at.is_(None) | in_review | (reporters > 0))
    with database.read() as connection:
        records = connection.scalar(sa.select(sa.func.count()).where(own)) or 0
        flagged = connection.execute(sa.select(cases.c.uri, reporters).where(own, is_flagged)).all()
        against = load_strikes(connection, policy, now, [did]).get(did, [])
    # Record keys sort by time, and the profile's, `self`, after them all.
    shown = dict(sorted(map(tuple, flagged), key=lambda row: row[0].rpartition("/")[2])[-RECORDS_SHOWN:])
    found = Archive(database).cases([did, *shown])
    against = unanswered(found.pop(did, Case(did, did)), against)
    newest = [
        FlaggedRecord(case.decision, case.history[-1].at, shown[uri])
        for uri, case in found.items()
        if case.decision
    ]
    counts = []
    for val, rule in policy.strikes.items():
        recent = sum(strike.val == val and strike.at > now - rule.days * DAY_S for strike in against)
        counts.append(StrikeCount(val, recent, rule.posts, rule.days))
    return AccountSummary(records, len(flagged), sorted(newest, key=lambda each: -each.decided_at), counts)


def account_changes(
    database: Database, old: Policy, new: Policy, relabelled: Mapping[str, set[Strike]] = MappingProxyType({})
) -> list[AccountChange]:
    """How accounts' labels would differ under `new`, if the posts in `relabelled` had those strikes."""
    now = time.time()
    with database.read() as connection:
        before, stored = (load_strikes(connection, policy, now) for policy in (old, new))
    after = {did: [each for each in own if each.uri not in relabelled] for did, own in stored.items()}
    for strike in (strike for strikes in relabelled.values() for strike in strikes):
        after.setdefault(strike.did, []).append(strike)
    accounts = Archive(database).cases({*before, *after})

    def labels(policy: Policy, against: Mapping[str, list[Strike]]) -> set[tuple[str, str]]:
        return {
            (did, label.val)
            for did, own in against.items()
            if not policy.trusts(did)
            for label, _ in earned(accounts.get(did) or Case(did, did), own, policy, now)
        }

    was, becomes = labels(old, before), labels(new, after)
    return sorted(AccountChange(val, (did, val) in becomes, did) for did, val in was ^ becomes)
