"""An operator's view of an account: explaining it, ruling on it and forgetting it."""

import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from models.policy import parse_policy
from streams.errors import Misconfigured
from streams.events import PROFILES
from streams.labeler.reports import Report, file_report, open_appeals
from streams.ledger.case import expiry, standing
from streams.times import DAY_S, timestamp
from streams.topics import VERDICTS
from tests.chaos.stand_ins import ABUSE, StandIns
from tests.labeling import flag, labels_in, network_post
from tests.servers import AUTHOR
from tests.streams.ledger.test_strikes import STRIKES, post, rude
from tests.support import make_claim, make_resources
from workers.admin import review
from workers.admin.account import AccountChange, StrikeCount
from workers.admin.explain import explain_subject
from workers.admin.forget import forget_subject
from workers.admin.policy_check import check_policy
from workers.offline.replay import Replay
from workers.pools import ledger


@pytest.fixture
def resources(tmp_path):
    (policy := tmp_path / "policy.toml").write_text(STRIKES)
    make_resources(state=tmp_path, policy=policy).keep_policy()
    return make_resources(state=tmp_path)  # A command need not be given the workers' policy.


def enter(resources, *events):
    resources.ledger.acknowledge(resources.ledger.apply(events))


def rule(resources, uri, *labels, days=None):
    expiries = review.expiring_after(days, labels)
    message = review.rule(resources.database, resources.registry, uri, labels, expiries=expiries)
    enter(resources, VERDICTS.decode(message.value))
    return resources.archive.case(uri).decision


def explain(resources):
    return explain_subject(resources.database, resources.workers_policy, AUTHOR)


def test_explain_shows_an_accounts_strikes_flagged_posts_and_rulings(resources):
    with pytest.raises(Misconfigured, match="nothing is kept"):
        explain(resources)
    reported, doubtful = post("reported"), post("doubtful")
    enter(resources, *rude(1, 2, 20), make_claim(post("calm")), make_claim(reported))
    enter(resources, make_claim(doubtful, "rude", verdict="review"))
    for token, reporter in enumerate("aab"):
        report = Report(reported.uri, reported.cid, reporter, time.time(), False, "")
        file_report(resources.database, report, str(token))
    found = explain(resources)
    assert (found.decision, found.account.records, found.account.flagged) == (None, 6, 5)
    assert found.account.strikes == [StrikeCount("rude", 2, 3, 7), StrikeCount("threat", 0, 2, 1)]
    reporters = {each.decision.uri: each.reporters for each in found.account.newest_flagged}
    assert (reporters[reported.uri], reporters[doubtful.uri]) == (2, 0)

    rule(resources, doubtful.uri, "rude")
    assert explain(resources).decision.stage == "account"
    rule(resources, AUTHOR)
    found = explain(resources)
    assert (found.claims[-1].source, found.decision.labels, found.account.strikes[0].has) == ("human", (), 0)


def test_a_ruling_ends_the_strikes_only_for_the_labels_that_it_decides(resources):
    enter(resources, *rude(2, 3), make_claim(post("threat", 0.5), "threat"))
    rule(resources, AUTHOR)
    rule(resources, AUTHOR, "threat", days=1)
    assert [each.has for each in explain(resources).account.strikes] == [2, 0]
    enter(resources, *rude(1))
    assert standing(explain(resources).decision).keys() == {"rude", "threat"}
    assert not standing(rule(resources, AUTHOR))
    assert [each.has for each in explain(resources).account.strikes] == [0, 0]


def test_clearing_an_account_ends_strikes_that_the_ledger_has_yet_to_count(resources):
    flag(resources.database, [each.post for each in rude(1, 2, 3)], "rude")  # Under a policy without strikes.
    assert not standing(rule(resources, AUTHOR))


def test_upholding_a_label_does_not_prolong_it_and_a_new_one_lasts_as_long_as_the_person_says(resources):
    enter(resources, *rude(1, 2, 3))
    exp, upheld = (
        expiry(resources.archive.case(AUTHOR).decision, "rude"),
        rule(resources, AUTHOR, "rude", "porn"),
    )
    assert (upheld.stage, expiry(upheld, "rude"), expiry(upheld, "porn")) == ("human", exp, None)
    exp = expiry(rule(resources, AUTHOR, "threat"), "threat")
    assert timestamp(time.time() + 2 * DAY_S) < exp < timestamp(time.time() + 4 * DAY_S)
    exp = expiry(rule(resources, AUTHOR, "porn", days=2), "porn")
    assert timestamp(time.time() + DAY_S) < exp <= timestamp(time.time() + 2 * DAY_S)

    enter(resources, make_claim(other := network_post("other")))
    for uri, days in ((other.uri, 1), (AUTHOR, 0), (AUTHOR, float("nan")), (AUTHOR, 1e30)):
        with pytest.raises(Misconfigured):
            rule(resources, uri, "rude", days=days)


def test_the_ledger_pool_withdraws_an_expired_label_without_any_event(resources):
    rule(resources, AUTHOR, "rude", days=1 / DAY_S)
    time.sleep(1.01)
    with closing(ledger.build(resources)) as stage:
        assert [(each.uri, each.neg) for each in labels_in(stage.on_timer())] == [(AUTHOR, True)]
        stage.delivered()
        assert stage.on_timer() == []


def test_a_check_names_the_accounts_that_other_strikes_would_label_or_clear(resources):
    others = [make_claim(post(n, did="did:plc:other"), "threat") for n in range(2)]
    enter(resources, *rude(1, 2), *others)
    changed = STRIKES.replace("posts = 2", "posts = 5").replace("posts = 3", "posts = 2")
    found = check_policy(resources, parse_policy(f'profiles = "label"\n{changed}'))
    assert found.accounts == [
        AccountChange("rude", True, AUTHOR),
        AccountChange("threat", False, "did:plc:other"),
    ]
    assert found.profiles == "label"


@pytest.mark.parametrize(("setting", "verdict"), [("", "review"), ('profiles = "label"', "violation")])
def test_a_replay_predicts_accounts_labels_and_what_happens_to_a_profile(
    resources, tmp_path, setting, verdict
):
    profile = f"at://{AUTHOR}/{PROFILES}/self"
    missed = [replace(each, text=ABUSE) for each in (post(1), post(2), post(3, uri=profile))]
    enter(resources, *rude(1, 2, 3), *map(make_claim, missed))
    (policy := tmp_path / "new.toml").write_text(f"{setting}\n{STRIKES}")
    replay = Replay(make_resources(StandIns, state=tmp_path, policy=policy, audit=0))
    list(replay.run(0, None))
    assert replay.result.accounts == [
        AccountChange("rude", False, AUTHOR),
        AccountChange("threat", True, AUTHOR),
    ]
    assert {flip.uri: flip.after.verdict for flip in replay.result.flips}[profile] == verdict


async def test_forgetting_an_account_erases_its_own_case_and_its_posts(resources):
    enter(resources, *rude(1, 2, 3))
    assert standing(resources.archive.case(AUTHOR).decision)
    done = await forget_subject(resources, AUTHOR)
    found = explain(resources)
    assert (done.posts, done.labels_withdrawn) == (3, 4)
    assert (found.deleted, found.claims, found.account.newest_flagged) == (True, (), [])
    assert standing(rule(resources, AUTHOR, "rude"))


async def test_a_forgotten_account_that_posts_again_keeps_its_later_reports_and_appeals(resources):
    def file(token, uri, reporter, appeal):
        file_report(resources.database, Report(uri, "", reporter, time.time(), appeal, token), token)

    file("earlier appeal", AUTHOR, AUTHOR, True)
    file("earlier report", AUTHOR, "did:plc:other", False)
    await forget_subject(resources, AUTHOR)
    file("later appeal", AUTHOR, AUTHOR, True)
    file("later report", AUTHOR, "did:plc:other", False)
    enter(resources, make_claim(post("new", -1)))
    assert [each.reason for each in open_appeals(resources.database)] == ["later appeal"]
    assert [each["reason"] for each in explain(resources).reports] == ["later report", ""]
