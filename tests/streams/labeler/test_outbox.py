"""From the ledger's labels to the log, on a clock that the tests turn."""

import random
import time

import pytest
from msgspec.structs import replace

from models.exact.matcher import ExactMatcher
from models.policy import parse_policy
from streams.errors import Misconfigured
from streams.events import Decision, Delete, Evidence, Media, ScoredLabel
from streams.labeler import referrals, state_store
from streams.labeler.entry import Entry
from streams.labeler.log import LabelLog
from streams.labeler.outbox import backlog, save_entries, send_due
from streams.labeler.reconciler import LabelReconciler
from streams.labeler.reports import Report, due_reports, file_report, is_first_of_day
from streams.labeler.state_store import Retraction, State
from streams.ledger.archive import Archive
from streams.ledger.case import standing
from streams.storage.database import Database
from streams.times import timestamp
from tests.labeling import LABELER, decoded, enter, flag, labels_in, network_post
from tests.support import make_claim, make_post, make_resources
from workers.services.labeler.intake import Intake

SEVERITIES = {"threat": 5, "intolerant": 4, "rude": 2}
DECLARED = (*SEVERITIES, "sexual", "sexual-text", "graphic-media", "graphic-text")
AMPLE = {1: 10**6}


class Bench:
    def __init__(self, database):
        self.database, self.reconciler, self.log = (
            database,
            LabelReconciler(database, SEVERITIES),
            LabelLog(database, None),
        )
        self.now, self._seen = time.time(), 0

    def start(self, **options):
        self.reconciler.start_publishing(LABELER, time.time(), **options)
        return self

    def take(self, messages, at=None):
        labels = [replace(label, time=timestamp(at)) if at else label for label in labels_in(messages)]
        self.reconciler.apply(labels, self.now)
        decisions = decoded(each for each in messages if each.topic == "justifications" and each.value)
        self.reconciler.apply_decisions(decisions, self.now)

    def enter(self, *events):
        self.take(enter(self.database, *events))

    def flag(self, names, *labels, at=None, **options):
        self.take(flag(self.database, map(network_post, names), *labels, **options), at)

    def rule(self, name, *labels):
        post = network_post(name, attempt=round(time.time() * 1000) + 5)
        self.enter(make_claim(post, *labels, source="human"))

    def send(self, budget=AMPLE, declared=DECLARED, after_s=0):
        """What goes out, as `+val name` or `-val name`."""
        self.now += after_s
        send_due(self.database, self.log, budget, declared, self.now)
        sent = self.log.after(self._seen, 10**6)
        self._seen = sent[-1].seq if sent else self._seen
        return [f"{'-' if each.neg else '+'}{each.val} {each.uri.rpartition('/')[2]}" for each in sent]


@pytest.fixture
def local(tmp_path):
    return Database(tmp_path / "ledger.sqlite")


@pytest.fixture
def bench(local):
    return Bench(local).start()


def scored(name, val, score, **options):
    claim = make_claim(network_post(name), val, **options)
    return replace(claim, ruling=replace(claim.ruling, labels=(ScoredLabel(val=val, score=score),)))


def delete(name):
    post = network_post(name)
    return Delete(uri=post.uri, did=post.did, rev="3zzzzzzzzzzzz")


def test_corrections_go_first_then_the_gravest_and_surest_and_deletions_last(database):
    bench = Bench(database).start()
    bench.flag(["gone", "wrong"], "rude")
    bench.send()
    bench.enter(
        delete("gone"), scored("a", "rude", 0.99), scored("b", "threat", 0.6), scored("c", "threat", 0.9)
    )
    bench.rule("person", "rude")
    bench.rule("wrong")
    assert {lane.name: lane.waiting for lane in backlog(database)} == {"": 2, "rude": 2, "threat": 2}
    sent = [each for _ in range(6) for each in bench.send({1: 1}, after_s=2)]
    assert sent == ["-rude wrong", "+rude person", "+threat c", "+threat b", "+rude a", "-rude gone"]
    assert backlog(database) == []


def test_no_window_of_the_budget_is_ever_overdrawn_even_across_restarts(bench):
    budget, rng, moments = {1: 5, 20: 40, 100: 100}, random.Random(3), []
    bench.flag(range(220), "threat")
    while len(moments) < 220:
        bench.log = LabelLog(bench.database, None)
        moments += [bench.now for _ in bench.send(budget, after_s=rng.uniform(0, 2))]
    for span, limit in budget.items():
        assert all(later - first > span for first, later in zip(moments, moments[limit:], strict=False))
    assert moments[-1] - moments[0] < 230


def test_a_flood_leaves_room_for_a_correction_and_for_graver_labels(bench):
    budget = {1: 1000, 3600: 100}
    bench.flag(range(200), "rude")
    first = bench.send(budget)
    assert (len(first), bench.send(budget, after_s=5)) == (95, [])
    bench.flag(["grave"], "threat")
    bench.rule(name := first[0].split()[1])
    assert bench.send(budget, after_s=5) == [f"-rude {name}", "+threat grave"]


def test_a_label_withdrawn_while_it_waits_or_before_it_is_read_is_never_sent(bench):
    bench.flag(["waits", "negation-unread"], "rude")
    enter(bench.database, make_claim(network_post("negation-unread"), source="human"))
    unread = flag(bench.database, [network_post("unread")], "rude")
    bench.rule("waits")
    enter(bench.database, delete("unread"))
    bench.take(unread)
    assert (bench.send(), backlog(bench.database)) == ([], [])


def edited(name, **fields):
    return network_post(name, cid=network_post("edit").cid, rev="3bbbbbbbbbbbb", edited=True, **fields)


@pytest.mark.parametrize("labels", [(), ("threat",)])
def test_a_public_label_stays_up_through_an_edit_and_is_negated_under_its_own_cid(bench, labels):
    bench.flag(["a"], "threat")
    bench.send()
    bench.enter(make_claim(edited("a"), *labels))
    assert bench.send() == []
    bench.enter(delete("a"))
    assert bench.send() == ["-threat a"]
    label, negation = bench.log.after(0, 10)
    assert (label.cid, negation.cid, label.cts < negation.cts) == (network_post("a").cid, label.cid, True)


def test_a_harmless_edit_does_not_stop_a_label_that_is_still_waiting(bench):
    bench.flag(["a"], "threat")
    bench.enter(make_claim(edited("a")))
    assert bench.send() == ["+threat a"]


def test_only_posts_on_the_network_and_only_declared_values_are_published(bench):
    others = (
        "upload:1",
        "row-7",
        "did:plc:author",
        "at://did:plc:author",
        "at://did:plc:a/app.bsky.graph.list/1",
    )
    bench.take(flag(bench.database, [make_post(uri=uri) for uri in others], "threat"))
    bench.flag(["a"], "rude", "threat")
    assert bench.send(declared=["threat"]) == ["+threat a"]
    assert bench.send() == ["+rude a"]
    bench.enter(delete("a"))
    assert sorted(bench.send(declared=[])) == ["-rude a", "-threat a"]


def test_a_row_without_a_real_cid_is_not_published(bench):
    bench.enter(make_claim(network_post("a", cid=make_post().cid), "rude"))
    assert bench.send() + bench.start(backfill=True).send() == []


@pytest.mark.parametrize("seed", range(5))
def test_any_order_and_repetition_of_the_topic_ends_in_the_ledgers_labels(bench, seed):
    rng, messages = random.Random(seed), []
    for step in range(40):
        name, version = rng.choice("abc"), step // 15
        post = network_post(name, attempt=step, rev=f"3{version}", cid=network_post(version).cid)
        event = make_claim(post, *rng.sample(sorted(SEVERITIES), rng.randrange(3)))
        messages += enter(bench.database, delete("c") if step == 35 else event)
        for _ in range(rng.randrange(3)):
            bench.take(rng.sample(messages, 1))
            bench.send({1: 2}, after_s=1)
    bench.take(rng.sample(messages, len(messages)))
    while bench.send():
        pass
    public = {}
    for label in bench.log.after(0, 10**6):
        assert public.get((label.uri, label.val)) == (label.cid if label.neg else None)
        public[label.uri, label.val] = None if label.neg else label.cid
    cases = Archive(bench.database).cases(network_post(name).uri for name in "abc").values()
    expected = {(case.uri, val) for case in cases for val in standing(case.decision)}
    assert {key for key, cid in public.items() if cid} == expected


def test_a_trial_stays_private_until_a_backfill_sends_what_still_stands(database):
    bench = Bench(database)
    bench.flag(["seen", "overturned"], "rude")
    unread = flag(database, [network_post("unread")], "rude")
    flag(database, [network_post("forgotten")], "rude")
    time.sleep(0.01)
    bench.start().take(unread)
    bench.rule("overturned")
    bench.flag(["new"], "rude")
    assert bench.start().send() == ["+rude new"]
    assert sorted(bench.start(backfill=True).send()) == ["+rude forgotten", "+rude seen", "+rude unread"]
    assert bench.start(backfill=True).send() == []
    with pytest.raises(Misconfigured, match="publishes as"):
        bench.reconciler.start_publishing("did:plc:another", 0)


def test_a_label_that_a_moderator_removed_is_not_applied_again(bench):
    post, messages = network_post("a"), flag(bench.database, [network_post("a")], "rude")
    bench.reconciler.record_external(post.uri, post.cid, {"rude": False, "threat": True}, time.time(), {})
    bench.take(messages)
    assert bench.start(backfill=True).send() == []
    bench.rule("a", "threat")
    assert bench.send() == []


def from_model(name, model, policy="test"):
    return replace(make_claim(network_post(name), "rude"), models={"actor": model}, policy=policy)


@pytest.mark.parametrize("which", [{"model": "bad"}, {"policy": "v2"}, {"model": "bad", "policy": "v2"}])
def test_a_retraction_covers_what_is_sent_waiting_or_unread_but_not_peoples_labels(database, which):
    bench = Bench(database).start()
    bench.enter(
        from_model("sent", "bad", "v2"), from_model("good", "good"), from_model("upheld", "bad", "v2")
    )
    bench.rule("upheld", "rude")
    bench.send()
    bench.enter(from_model("waiting", "bad", "v2"))
    unread = enter(database, from_model("unread", "bad", "v2"))
    retraction = Retraction(0, time.time(), **which)
    assert bench.reconciler.retract(retraction, bench.now, dry_run=True) == (1, 1)
    assert bench.reconciler.retract(retraction, bench.now) == (1, 1)
    bench.take(unread)
    assert bench.send() + bench.start(backfill=True).send() == ["-rude sent"]
    bench.rule("sent", "rude")
    assert bench.send() == ["+rude sent"]


def test_a_retraction_of_one_label(bench):
    bench.flag(["a"], "rude")
    for label, counts in (("threat", (0, 0)), ("rude", (0, 1))):
        assert (
            bench.reconciler.retract(Retraction(0, time.time(), label=label), bench.now, dry_run=True)
            == counts
        )


def test_a_retraction_by_time(bench):
    for name, later_s in (("early", 10), ("within", 20), ("late", 30)):
        bench.flag([name], "rude", at=bench.now + later_s)
    bench.send()
    bench.reconciler.retract(Retraction(bench.now + 15, bench.now + 25), bench.now)
    assert bench.send() == ["-rude within"]


def spike(bench):
    """Ten calm minutes, then a hundred `rude` in one."""
    for minute in range(10):
        bench.flag([f"calm{minute}-{n}" for n in range(3)], "rude", at=bench.now + 60 * minute + 1)
    assert len(bench.send()) == 30
    bench.flag(range(100), "rude", at=bench.now + 601)


@pytest.mark.parametrize("discard", [False, True])
def test_the_breaker_holds_a_spike_and_nothing_else_until_the_operator_decides(database, discard):
    bench = Bench(database).start()
    spike(bench)
    bench.flag(["other"], "threat")
    bench.rule("calm0-0")
    bench.rule("7", "rude")
    assert bench.send() == ["-rude calm0-0", "+rude 7", "+threat other"]
    with pytest.raises(Misconfigured, match="not held"):
        bench.reconciler.release(["threat"], bench.now)
    assert bench.reconciler.release([], bench.now, discard=discard) == {"rude": 99}
    assert len(bench.send()) == (0 if discard else 99)
    bench.flag(range(100, 200), "rude", at=bench.now + 661)
    assert len(bench.send()) == (0 if discard else 100)


def test_exact_matches_count_towards_the_budget_and_the_breaker(bench):
    def match(names, val, at):
        matcher = ExactMatcher(parse_policy(f'extends = "default"\nlabels.{val}.domains = ["a.example"]'))
        posts = [
            network_post(name, links=("https://a.example",), media=(Media(kind="image"),)) for name in names
        ]
        claims = (make_claim(replace(post, matched=matcher.match(post)), source="filter") for post in posts)
        bench.take(enter(bench.database, *claims), at)

    for minute in range(10):
        match([f"calm{minute}"], "sexual", bench.now + 60 * minute + 1)
    assert bench.send({3600: 2}) == ["+sexual-text calm0", "+sexual-text calm1"]
    match(range(100), "rude", bench.now + 601)
    assert list(state_store.read(bench.database, State).holds) == ["rude"]


def test_the_breaker_minds_a_slow_spike_but_not_a_steady_rate_read_late_or_twice(bench):
    start, names = bench.now // 60 * 60 + 60, iter(range(10**6))
    steady = [
        replace(label, time=timestamp(start + 60 * minute))
        for minute in range(20)
        for label in labels_in(flag(bench.database, [network_post(next(names)) for _ in range(60)], "rude"))
    ]
    bench.reconciler.apply(steady + steady, bench.now)
    assert state_store.read(bench.database, State).holds == {}
    for minute in range(20, 28):
        bench.flag([next(names) for _ in range(30)], "threat", at=start + 60 * minute)
    assert list(state_store.read(bench.database, State).holds) == ["threat"]


def test_reviews_are_referred_gravest_first_once_each_and_within_the_days_budget(database):
    def review(name, val, **fields):
        return make_claim(network_post(name, **fields), val, verdict="review")

    def referred(now):
        names = []
        while case := referrals.next_referral(database, 4, now):
            referrals.mark_referred(database, case, now)
            names.append(case.uri.rpartition("/")[2])
        return names

    trial = review("trial", "threat")
    bench = Bench(database).start()
    claims = [
        review("r1", "rude"),
        review("i", "intolerant"),
        review("t", "threat"),
        review("settled", "threat"),
    ]
    claims += [trial, scored("r2", "rude", 0.5, verdict="review")]
    decisions = decoded(enter(database, *claims))
    referrals.refer(database, decisions, SEVERITIES)
    bench.rule("settled")
    assert referred(bench.now) == ["t", "i", "r1"]
    referrals.refer(database, decisions + decoded(enter(database, review("t2", "threat"))), SEVERITIES)
    assert referred(bench.now) == ["t2"]
    assert referred(bench.now + 86_401) == ["r2"]


def test_an_urgent_review_is_referred_first_whatever_its_verdict_and_the_daily_limit(bench):
    def urgent(name, val, verdict, **fields):
        claim = make_claim(network_post(name, **fields), val, verdict=verdict)
        return citing(claim, Evidence(kind="urgent", text="It may state an intent."))

    def refer(*claims):
        decisions = [each for each in decoded(enter(bench.database, *claims)) if isinstance(each, Decision)]
        referrals.refer(bench.database, decisions, SEVERITIES)
        names = []
        while case := referrals.next_referral(bench.database, 1, bench.now):
            referrals.mark_referred(bench.database, case, bench.now)
            names.append(case.uri.rpartition("/")[2])
        return names

    threats = [make_claim(network_post(name), "threat", verdict="review") for name in ("t1", "t2")]
    assert refer(*threats, urgent("intent", "self-harm", "review")) == ["intent", "t1"]
    later = urgent("abusive", "rude", "violation"), urgent("broken", "self-harm", "review", error="no")
    assert refer(*later) == ["abusive", "broken"]


def test_an_unreadable_part_does_not_keep_a_suspected_post_from_moderators(bench):
    suspected = make_claim(network_post("suspected", error="no"), "threat", verdict="review")
    decisions = decoded(enter(bench.database, suspected, make_claim(network_post("broken", error="no"))))
    assert [each.cause for each in decisions] == ["unreadable"] * 2
    assert referrals.refer(bench.database, decisions, SEVERITIES) == [suspected.post.uri]


def test_a_resync_neither_trips_the_breaker_nor_uses_over_half_of_a_budget(bench):
    for minute in range(10):
        bench.flag([f"calm{minute}"], "threat", at=bench.now + 60 * minute + 1)
    history = [network_post(n, replayed=True) for n in range(150)]
    bench.take(flag(bench.database, history, "threat"), at=bench.now + 601)
    assert state_store.read(bench.database, State).holds == {}
    assert len(bench.send({3600: 100})) == 50
    bench.flag(["live"], "rude")
    assert bench.send({3600: 100}) == ["+rude live"]
    assert len(bench.send({3600: 1000})) == 110


def test_a_resyncs_reviews_leave_half_of_the_days_reports(bench):
    claims = [make_claim(network_post(n, replayed=True), "threat", verdict="review") for n in range(10)]
    referrals.refer(bench.database, decoded(enter(bench.database, *claims)), SEVERITIES)
    while case := referrals.next_referral(bench.database, 10, bench.now):
        referrals.mark_referred(bench.database, case, bench.now)
    assert referrals.waiting_referrals(bench.database) == 5


PICTURE = (Media(kind="image", cid="x"),)
WORDS, FRAME = Evidence(kind="text", text="words"), Evidence(kind="frame", text="", media=0)


def citing(claim, *evidence):
    why = replace(claim.ruling.justification, evidence=evidence)
    return replace(claim, ruling=replace(claim.ruling, justification=why))


@pytest.mark.parametrize(
    ("val", "media", "evidence", "published"),
    [
        ("sexual", (), [], "sexual-text"),
        ("graphic-media", (), [WORDS], "graphic-text"),
        ("sexual", PICTURE, [WORDS], "sexual-text"),
        ("sexual", PICTURE, [WORDS, FRAME], "sexual"),
        ("sexual", PICTURE, [replace(WORDS, kind="ocr", media=0)], "sexual"),
        ("graphic-media", PICTURE, [], "graphic-media"),
    ],
)
def test_words_get_a_value_that_warns_on_content_and_lose_it_again(bench, val, media, evidence, published):
    bench.enter(citing(make_claim(network_post("a", media=media), val), *evidence))
    assert bench.send() == [f"+{published} a"]
    bench.enter(delete("a"))
    assert bench.send() == [f"-{published} a"]


def test_a_text_value_waits_until_it_is_declared(bench):
    bench.flag(["a"], "sexual")
    assert bench.send(declared=["sexual"]) + bench.send() == ["+sexual-text a"]


@pytest.mark.parametrize("ending", ["ruling", "retraction"])
def test_a_label_published_under_the_old_value_is_not_repeated_and_is_negated_under_it(bench, ending):
    post, messages = network_post("a"), flag(bench.database, [network_post("a")], "sexual")
    with bench.database.write() as connection:
        old = Entry(post.uri, "sexual", 1, post.cid, time.time(), sent_cid=post.cid)
        save_entries(connection, [old], bench.now)
    bench.take(messages)
    bench.enter(make_claim(edited("a"), "sexual"))
    assert bench.start(backfill=True).send() == []
    if ending == "ruling":
        bench.enter(make_claim(edited("a"), source="human"))
    else:
        bench.reconciler.retract(Retraction(0, time.time(), label="sexual"), bench.now)
    assert bench.send() == ["-sexual a"]


@pytest.mark.parametrize(("label", "negated"), [("sexual", 2), ("sexual-text", 1)])
def test_a_retraction_takes_the_policys_value_or_the_published_one(bench, label, negated):
    bench.enter(*(make_claim(network_post(len(media), media=media), "sexual") for media in ((), PICTURE)))
    bench.send()
    bench.reconciler.retract(Retraction(0, time.time(), label=label), bench.now)
    assert sorted(bench.send()) == ["-sexual 1", "-sexual-text 0"][-negated:]


def test_the_breaker_counts_and_holds_both_values_of_a_label_as_one(bench):
    bench.flag(["calm"], "sexual", at=bench.now)
    bench.send()
    posts = [network_post(n, media=PICTURE if n % 2 else ()) for n in range(60)]
    bench.take(flag(bench.database, posts, "sexual"), at=bench.now + 601)
    assert (bench.send(), bench.reconciler.release([], bench.now)) == ([], {"sexual": 60})
    assert len(bench.send()) == 60


@pytest.mark.parametrize(
    ("val", "fields", "sent"),
    [
        ("sexual", {"media": PICTURE}, []),
        ("sexual", {"media": PICTURE, "edited": True}, ["+sexual a"]),  # The app may show the original.
        ("sexual", {}, ["+sexual-text a"]),  # The author's label blurs no words.
        ("rude", {}, ["+rude a"]),  # The apps ignore it as a self-label.
    ],
)
def test_a_self_label_that_takes_effect_is_not_repeated(bench, val, fields, sent):
    bench.enter(make_claim(network_post("a", self_labels=(val,), **fields), val))
    assert bench.send() == sent


def test_an_edit_that_removes_the_self_label_gets_ours(bench):
    bench.enter(make_claim(network_post("a", media=PICTURE, self_labels=("sexual",)), "sexual"))
    assert bench.start(backfill=True).send() == []
    bench.enter(make_claim(edited("a", media=PICTURE), "sexual"))
    assert bench.send() == ["+sexual a"]


def test_a_backfill_happens_once_and_dates_labels_by_their_decisions(bench):
    flag(bench.database, [network_post("old-post", seen_at=1)], "rude")
    time.sleep(0.01)
    between = time.time()
    flag(bench.database, [network_post("old-post", seen_at=1, attempt=1)], "rude", "threat")
    bench.reconciler.retract(Retraction(between - 0.002, time.time()), bench.now)
    assert bench.start(backfill=True).send() == ["+rude old-post"]
    flag(bench.database, [network_post("unread")], "rude")
    assert bench.start(backfill=True).send() == []


def test_retracting_a_model_spares_what_another_gives_the_same_post(bench):
    post = network_post("a")
    actor = replace(make_claim(post, "rude", "threat"), models={"actor": "judge"})
    head = replace(make_claim(post, "rude", "intolerant", source="trend:x"), models={"trend:x": "head"})
    bench.enter(actor, head)
    bench.send()
    bench.reconciler.retract(Retraction(0, time.time(), "head"), bench.now)
    assert bench.send() == ["-intolerant a"]
    bench.reconciler.retract(Retraction(0, time.time(), "judge"), bench.now)
    assert sorted(bench.send()) == ["-rude a", "-threat a"]


def test_varying_the_cid_does_not_have_a_post_judged_again_sooner(local):
    for n, at in enumerate((0, 1, 90_000)):
        file_report(local, Report(network_post("a").uri, network_post(n).cid, LABELER, at, False, ""), str(n))
    assert [report.at for report in due_reports(local, 10**6, 9) if is_first_of_day(local, report)] == [
        0,
        90_000,
    ]


def test_the_breaker_holds_a_flood_after_a_time_without_labels(tmp_path):
    resources = make_resources(state=tmp_path)
    bench = Bench(resources.database).start()
    Intake(resources.database, 86_400).maintain()
    bench.flag(range(60), "rude", at=time.time() + 600)
    assert (bench.send(), list(state_store.read(bench.database, State).holds)) == ([], ["rude"])
