"""From labelled posts to an account's label, in the ledger and in the labeler."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from msgspec.structs import replace

from models.policy import parse_policy
from streams.atproto.record_types import POSTS
from streams.atproto.syntax import tid
from streams.events import PROFILES, Account, Delete, ScoredLabel
from streams.labeler import referrals, state_store
from streams.labeler.reconciler import LabelReconciler
from streams.labeler.state_store import Retraction, State
from streams.ledger.accounts import account_subject
from streams.ledger.archive import Archive
from streams.ledger.case import EARLIEST_REV
from streams.ledger.review_queue import ReviewQueue
from streams.ledger.strikes import load_strikes
from streams.ledger.writer import LedgerWriter
from streams.revs import local_rev
from streams.storage.database import Database
from streams.storage.schema import account_checks, strikes
from streams.times import DAY_S, timestamp
from tests.labeling import decoded, enter, labels_in, network_post
from tests.servers import AUTHOR
from tests.streams.labeler.test_outbox import SEVERITIES, Bench
from tests.support import make_claim

STRIKES = """
extends = "default"
[labels.rude]
strikes = { posts = 3, days = 7, label_days = 30 }
[labels.threat]
strikes = { posts = 2, days = 1, label_days = 3 }
"""
POLICY = parse_policy(STRIKES)
NOW = round(time.time())


def ago(days):
    return NOW - days * DAY_S


def post(name, days=0, did=AUTHOR, **fields):
    names = {"uri": f"at://{did}/{POSTS}/{name}", "did": did, "rev": tid(ago(days))}
    return network_post(name, seen_at=ago(days), **names | fields)


def rude(*ages):
    return [make_claim(post(f"{days}-{n}", days), "rude") for n, days in enumerate(ages)]


def ruling(subject, *labels, at=None, exp=None):
    claim = make_claim(subject, *labels, source="human")
    scored = tuple(ScoredLabel(val=val, score=1, exp=exp) for val in labels)
    at_ms = round((at or subject.seen_at) * 1000)
    ended = () if subject.cid else tuple(POLICY.strikes)
    return replace(claim, ruling=replace(claim.ruling, labels=scored), ruled_at_ms=at_ms, ends_strikes=ended)


def on_accounts(messages):
    """What a consumer of the `labels` topic holds: the expiry of each (DID, value)."""
    labels = sorted((each for each in labels_in(messages) if not each.cid), key=lambda each: each.revision)
    newest = {(label.uri, label.val): label for label in labels}
    return {key: label.exp for key, label in newest.items() if not label.neg}


def until(days):
    return {(AUTHOR, "rude"): timestamp(ago(-days))}


class Ledger:
    def __init__(self, database, policy=POLICY):
        self.database, self.policy, self.messages = database, policy, []

    def enter(self, *events):
        self.messages += enter(self.database, *events, policy=self.policy)
        return on_accounts(self.messages)

    def check(self, now):
        writer = LedgerWriter(self.database, DAY_S, 0, policy=lambda: self.policy)
        writer.acknowledge(unsent := writer.check_accounts(now))
        self.messages += unsent.values()
        return on_accounts(self.messages)


@pytest.fixture
def ledger(tmp_path):
    return Ledger(Database(tmp_path / "ledger.sqlite"))


def test_three_posts_label_the_account_and_overturning_or_deleting_one_withdraws_it(database):
    ledger, (first, second, third) = Ledger(database), rude(3, 2, 1)
    assert ledger.enter(first, second, make_claim(post("doubt"), "rude", verdict="review")) == {}
    assert ledger.enter(third) == until(29)
    decision = Archive(database).case(AUTHOR).decision
    assert (decision.cid, decision.stage, decision.policy) == (None, "account", POLICY.version)
    cited = [each.text.split()[0] for each in decision.justification.evidence]
    assert cited == [each.post.uri for each in (first, second, third)]

    assert ledger.enter(ruling(second.post)) == {}
    assert Archive(database).case(AUTHOR).decision.verdict == "approve"
    assert ledger.enter(ruling(second.post, "rude", at=NOW)) == until(29)
    assert ledger.enter(Delete(uri=first.post.uri, did=AUTHOR, rev=tid(NOW))) == {}


@pytest.mark.parametrize(
    ("ages", "expected"),
    [((9, 5, 1), {}), ((9, 5, 2), until(28)), ((33, 32, 31), {}), ((9, 8, 7, 3), until(27))],
)
def test_the_posts_must_fall_within_the_span_and_the_term_runs_from_the_last(ledger, ages, expected):
    assert ledger.enter(*rude(*ages)) == expected


def test_a_flood_of_strikes_renews_the_label_at_most_once_a_day(ledger):
    for claim in rude(*(hours / 24 for hours in range(48, 0, -1))):
        ledger.enter(claim)
    assert 2 <= len([label for label in labels_in(ledger.messages) if not label.cid]) <= 3


@pytest.mark.parametrize("arrival", [{"replayed": True}, {"rev": EARLIEST_REV}, {"rev": local_rev()}])
def test_an_old_post_that_arrives_now_is_dated_by_its_record_key(ledger, arrival):
    assert ledger.enter(*(make_claim(post(tid(ago(400 + n)), **arrival), "rude") for n in range(3))) == {}
    assert ledger.enter(*(make_claim(post(tid(ago(1 + n)), **arrival), "rude") for n in range(3))) == until(
        29
    )


def test_uploads_profiles_and_posts_filed_under_another_author_are_no_strikes(ledger):
    uris = "upload-1", f"at://{AUTHOR}/{PROFILES}/self", f"at://did:plc:other/{POSTS}/1"
    assert ledger.enter(*rude(1, 2), *(make_claim(post("x", uri=uri), "rude") for uri in uris)) == {}


def test_the_label_expires_and_goes_with_its_rule(ledger):
    assert ledger.enter(*rude(3, 2, 1)) == ledger.check(ago(-28.9)) == until(29)
    assert ledger.check(ago(-29)) == {}
    assert not ledger.database.rows(account_checks.select())

    assert ledger.enter(*rude(0))
    ledger.policy = parse_policy('extends = "default"')
    assert ledger.check(time.time() + 601) == {}


def test_a_ruling_ends_earlier_strikes_but_not_later_ones_and_its_own_label_expires(ledger):
    assert ledger.enter(*rude(6, 5, 4)) == until(26)
    assert ledger.enter(ruling(account_subject(AUTHOR, ago(3.5)))) == {}
    assert ledger.enter(*rude(3, 2)) == {}
    assert ledger.enter(*rude(1)) == until(29)
    assert ledger.enter(
        ruling(account_subject(AUTHOR, time.time()), "rude", exp=timestamp(ago(-2)))
    ) == until(2)
    assert ledger.check(ago(-2)) == {}


def test_a_trusted_account_goes_to_a_person(ledger):
    ledger.policy = parse_policy(f'trusted = ["{AUTHOR}"]\n{STRIKES}')
    assert ledger.enter(*(ruling(each.post, "rude") for each in rude(3, 2, 1)), *rude(3, 2, 1)) == {}
    assert [(each.uri, each.kind) for each in ReviewQueue(ledger.database).waiting("", 9)] == [
        (AUTHOR, "rude")
    ]


def test_deleting_the_account_withdraws_its_label_and_erases_its_strikes(ledger):
    ledger.enter(*rude(3, 2, 1))
    assert ledger.enter(Account(did=AUTHOR, rev=local_rev(), active=False, status="deleted"), *rude(1)) == {}
    assert Archive(ledger.database).case(AUTHOR).claims == ()
    assert not ledger.database.rows(strikes.select())


def history(rng, did):
    """Events about one account, and the labels that it must end with, worked out without the ledger."""
    events, cleared_at, dates = [], 0, {"rude": [], "threat": []}
    for number in range(rng.randrange(3, 12)):
        one, labels = (
            post(number, rng.uniform(0, 12), did),
            rng.sample(sorted(dates), rng.choice([0, 1, 2, 2])),
        )
        events.append(make_claim(one, *labels))
        if rng.random() < 0.2:  # A harmless edit sheds nothing.
            events.append(make_claim(replace(one, rev=tid(NOW), cid="edited", seen_at=NOW)))
        if rng.random() < 0.2:
            labels = rng.sample(sorted(dates), rng.randrange(2))
            events.append(ruling(one, *labels, at=NOW))
        if rng.random() < 0.1:
            labels = []
            events.append(Delete(uri=one.uri, did=did, rev=tid(NOW + 1)))
        for val in labels:
            dates[val].append(one.seen_at)
    if rng.random() < 0.3:
        events.append(ruling(account_subject(did, cleared_at := ago(rng.uniform(4, 12)))))
    if rng.random() < 0.1:
        return [*events, Account(did=did, rev=tid(NOW + 2), active=False, status="deleted")], {}
    expected = {}
    for val, rule in POLICY.strikes.items():
        since = [at for at in dates[val] if at > cleared_at]
        full = [
            at for at in since if sum(0 <= at - each <= rule.days * DAY_S for each in since) >= rule.posts
        ]
        if full and max(full) + rule.label_days * DAY_S > NOW:
            expected[did, val] = max(full) + rule.label_days * DAY_S
    return events, expected


def test_any_order_and_repetition_on_two_replicas_ends_in_the_same_labels(database):
    """Each of 40 histories happens to two accounts, whose events are shuffled, repeated and batched apart."""
    rng, events, expected = random.Random(0), [], {}
    for seed in range(40):
        for twin in "ab":
            own, labels = history(random.Random(seed), f"did:plc:{seed}{twin}")
            events, expected = events + own, expected | labels
    events += rng.sample(events, len(events) // 2)
    rng.shuffle(events)
    batches = [events[start : start + 25] for start in range(0, len(events), 25)]
    with ThreadPoolExecutor(2) as replicas:
        outputs = replicas.map(lambda batch: enter(database, *batch, policy=POLICY), batches)
        found = on_accounts([message for messages in outputs for message in messages])

    assert found.keys() == expected.keys() and len(found) > 20
    for (did, val), exp in found.items():
        assert exp == found[f"{did[:-1]}a", val]
        early_s = expected[did, val] - datetime.fromisoformat(exp).timestamp()
        assert -0.01 < early_s < POLICY.strikes[val].label_days * DAY_S / 30


class AccountBench(Bench):
    def __init__(self, ledger):
        super().__init__(ledger.database)
        self.ledger = ledger
        self.start()

    def published(self, *events, check=False):
        """What the labeler then sends about the account: each label's expiry, or None for a negation."""
        self.ledger.messages, after = [], self.log.head()
        self.ledger.check(time.time()) if check else self.ledger.enter(*events)
        self.take(self.ledger.messages)
        self.send()
        sent = [each for each in self.log.after(after, 1000) if each.uri == AUTHOR]
        assert all(each.cid is None and each.neg == (each.exp is None) for each in sent)
        return [each.exp for each in sent]


def test_the_labeler_sends_renews_and_negates_an_accounts_label(ledger):
    bench, later = AccountBench(ledger), make_claim(post("later"), "rude")
    assert bench.published(*rude(5, 4, 3)) == [timestamp(ago(-27))]
    assert bench.published(later) == [timestamp(ago(-30))]
    assert bench.published(ruling(later.post)) == [timestamp(ago(-27))]
    assert bench.published(ruling(account_subject(AUTHOR, time.time()))) == [None]


def test_a_label_that_expired_while_it_waited_is_not_sent(ledger):
    bench = AccountBench(ledger)
    bench.now = ago(-31)
    assert bench.published(*rude(5, 4, 3)) == []


def test_retracting_a_models_labels_withdraws_the_account_label_that_they_earned(ledger):
    bench, (first, *others) = AccountBench(ledger), rude(3, 2, 1)
    assert bench.published(replace(first, models={"actor": "faulty"}), *others)
    assert bench.reconciler.retract(Retraction(0, time.time(), model="faulty"), time.time()) == (1, 0)
    assert bench.published(check=True) == [None]


@pytest.mark.parametrize(("retracted", "left"), [("rude", "sexual"), ("sexual", "rude")])
def test_withholding_one_label_of_a_post_leaves_the_strike_of_another(database, retracted, left):
    policy = parse_policy(STRIKES + "[labels.sexual]\nstrikes = { posts = 3, days = 7, label_days = 30 }")
    bench = AccountBench(Ledger(database, policy))
    bench.published(make_claim(post("both"), "rude", "sexual"))  # The second is published as `sexual-text`.
    bench.reconciler.retract(Retraction(0, time.time(), label=retracted), time.time())
    with database.read() as connection:
        assert [each.val for each in load_strikes(connection, policy, NOW)[AUTHOR]] == [left]


def test_the_breaker_holds_an_accounts_label_and_discarded_labels_are_no_strikes(ledger):
    bench = AccountBench(ledger)
    with state_store.changing(ledger.database, State) as (_, state):
        state.holds["rude"] = time.time()
    assert bench.published(*rude(6, 5, 4)) == []
    assert bench.reconciler.release([], time.time(), discard=True) == {"rude": 4}
    assert bench.published(check=True) == bench.published(*rude(2, 1)) == []
    assert bench.published(*rude(0)) == [timestamp(ago(-30))]


def test_labels_that_stay_private_after_a_trial_are_no_strikes(ledger):
    ledger.enter(*rude(5, 4, 3))
    LabelReconciler(ledger.database).apply(labels_in(ledger.messages), time.time())
    bench = AccountBench(ledger)
    bench.published(*rude(2))
    assert on_accounts(ledger.messages) == {} and bench.published(*rude(1)) == []
    assert bench.published(*rude(0)) == [timestamp(ago(-30))]


@pytest.mark.parametrize("uri", [AUTHOR, f"at://{AUTHOR}/{PROFILES}/self"])
def test_an_account_or_profile_is_referred_to_ozone_again_only_after_a_ruling(ledger, uri):
    def subject(number):
        account = account_subject(AUTHOR, NOW + number)
        return account if uri == AUTHOR else network_post(number, uri=uri, rev=account.rev)

    def referred(number):
        messages = enter(ledger.database, make_claim(subject(number), "rude", verdict="review"))
        referrals.refer(ledger.database, decoded(messages), SEVERITIES)
        if case := referrals.next_referral(ledger.database, 100, NOW):
            referrals.mark_referred(ledger.database, case, NOW)
        return bool(case)

    assert [referred(1), referred(2)] == [True, False]
    ledger.enter(ruling(subject(2)))
    assert referred(3)
