"""What the test on Bluesky's servers cannot arrange: refusals, outages, and a ledger that lags."""

import time
from collections import Counter
from functools import partial

import pytest
from msgspec.structs import replace

from streams.atproto.session import XrpcError
from streams.errors import Unavailable
from streams.events import Evidence, Justification
from streams.labeler import state_store
from streams.labeler.log import LabelLog
from streams.labeler.outbox import send_due
from streams.labeler.reconciler import LabelReconciler
from streams.labeler.referrals import refer
from streams.labeler.reports import open_appeals, reports_on
from streams.labeler.values import published_values
from streams.ledger.accounts import account_subject
from streams.ledger.review_queue import DROPPED, ReviewQueue
from streams.times import timestamp
from tests.groups import copies, pile_on
from tests.labeling import LABELER, decoded, enter, flag, labels_in, network_post, urgent
from tests.servers import AUTHOR
from tests.streams.ledger.test_strikes import STRIKES, Ledger, rude, ruling
from tests.support import make_claim, make_resources, teach_from
from tests.vectors import Traffic
from workers.admin.review import rule
from workers.pools.trend.behaviour import BehaviourDetector
from workers.registry.precedents import PRECEDENTS
from workers.services.labeler.account import LabelerAccount
from workers.services.labeler.declaration import effective_values, merged
from workers.services.labeler.moderators import Moderators
from workers.services.labeler.ozone import ACCOUNT, EVENT, Ozone

POST = network_post("a", embedding=b"\0\x3c")
EDIT = network_post("a", cid=network_post("b").cid, rev="3bbbbbbbbbbbb")
REFUSAL = XrpcError("", 400, "InvalidRequest", "a protected tag")


class Remote:
    """Stands in for a session with Ozone. Each of `faults` is raised by one call."""

    def __init__(self):
        self.events, self.faults = [], []

    def act(self, kind, create=(), negate=(), post=POST):
        event = {"$type": EVENT + kind, "createLabelVals": list(create), "negateLabelVals": list(negate)}
        self.call("", {"event": event, "subject": {"uri": post.uri, "cid": post.cid}}, LABELER)

    def report(self, kind, by="did:plc:reporter", **details):
        event = {
            "$type": EVENT + "Report",
            "reportType": f"com.atproto.moderation.defs#reason{kind}",
            **details,
        }
        self.call(
            "", {"event": event, "subject": {"uri": POST.uri, "cid": POST.cid}, "createdBy": by}, LABELER
        )

    def call(self, method, body, proxy):
        if self.faults:
            raise self.faults.pop(0)
        id = len(self.events)
        self.events.append(body | {"id": id, "createdAt": timestamp(time.time() + id)})

    def query(self, method, params, proxy):
        if self.faults:
            raise self.faults.pop(0)
        start = int(params.get("cursor", 0))
        found = [each for each in self.events if each["createdAt"] >= params.get("createdAfter", "")]
        found = [each for each in found if params.get("subject") in (None, *each["subject"].values())]
        return {"events": found[start : start + params["limit"]], "cursor": str(start + params["limit"])}


@pytest.fixture
def resources(tmp_path):
    return make_resources(state=tmp_path, ozone=LABELER)


@pytest.fixture
def remote():
    return Remote()


@pytest.fixture
def ozone(resources, remote):
    account = LabelerAccount(resources.settings, resources.database, lambda: resources.snapshot().labels)
    return Ozone(account, remote, LABELER)


def heard(resources, ozone):
    moderators = Moderators(ozone, partial(rule, resources.database, resources.registry))
    claims = decoded(moderators.rulings())
    moderators.sent()
    return [sorted(label.val for label in claim.ruling.labels) for claim in claims]


def publish(database, messages):
    """Send the labels among these messages of the ledger."""
    labels = labels_in(messages)
    LabelReconciler(database).apply(labels, time.time())
    values = [each for label in labels for each in published_values(label.val)]
    send_due(database, LabelLog(database, None), {1: 100}, list(set(values)), time.time())


def test_an_outage_or_a_lost_login_delays_every_label_and_a_refusal_only_its_own(resources, remote, ozone):
    log, posts = LabelLog(resources.database, None), [network_post(name) for name in "ab"]
    LabelReconciler(resources.database).apply(labels_in(flag(resources.database, posts, "rude")), time.time())
    send_due(resources.database, log, {1: 5}, ["rude"], time.time())
    expired, forbidden = XrpcError("", 400, "ExpiredToken", ""), XrpcError("", 401, "AuthRequired", "")
    for remote.faults in ([Unavailable()], [forbidden], [expired, expired]):
        with pytest.raises((Unavailable, XrpcError)):
            ozone.deliver(log)
    remote.faults = [REFUSAL]
    ozone.deliver(log)
    ozone.deliver(log)
    assert [event["subject"]["uri"] for event in remote.events] == [log.after(0, 2)[1].uri]
    assert heard(resources, ozone) == []
    for _ in range(2):
        ozone.retry_refused(log)
    assert [event["subject"]["uri"] for event in remote.events] == [
        each.uri for each in log.after(0, 2)[::-1]
    ]


@pytest.mark.parametrize(("restored", "expected"), [(False, [[], ["rude"]]), (True, [[], []])])
def test_a_refused_negation_is_sent_again_unless_a_moderator_restores_the_label(
    resources, remote, ozone, restored, expected
):
    database, log = resources.database, LabelLog(resources.database, None)
    for claim, faults in ((make_claim(POST, "rude"), []), (make_claim(replace(POST, attempt=1)), [REFUSAL])):
        LabelReconciler(database).apply(labels_in(enter(database, claim)), time.time())
        send_due(database, log, {1: 5}, ["rude"], time.time())
        remote.faults = faults
        ozone.deliver(log)
    if restored:
        remote.act("Label", create=["rude"])
        heard(resources, ozone)
    ozone.retry_refused(log)
    assert [event["event"]["negateLabelVals"] for event in remote.events] == expected
    assert state_store.read(database, state_store.OzoneProgress).refused == {}


def test_a_refused_report_holds_up_no_other_and_is_sent_again(resources, remote, ozone):
    posts = [network_post(name) for name in "ab"]
    refer(resources.database, decoded(flag(resources.database, posts, "rude", verdict="review")), {})
    remote.faults = [REFUSAL]
    for _ in range(3):
        ozone.refer(200)
    assert len(remote.events) == 1
    ozone.retry_refused(LabelLog(resources.database, None))
    ozone.refer(200)
    assert {event["subject"]["uri"] for event in remote.events} == {post.uri for post in posts}


def test_acts_add_up_although_the_ledger_has_read_none_of_them(resources, remote, ozone):
    publish(resources.database, flag(resources.database, [POST], "rude", "threat"))
    remote.act("Label", negate=["threat"])
    assert (heard(resources, ozone), heard(resources, ozone)) == ([["rude"]], [])
    for _ in range(150):
        remote.act("Acknowledge")
    remote.act("Label", create=["intolerant"])
    assert heard(resources, ozone) == [["intolerant", "rude"]]


@pytest.mark.parametrize(
    ("verdict", "acts", "expected", "taught"),
    [
        ("review", [("Acknowledge",)], [[]], True),
        ("review", [("Takedown",), ("Acknowledge",)], [], False),
        ("review", [("Label", ["misleading"]), ("Acknowledge",)], [], False),
        ("violation", [("Acknowledge",)], [], False),
        ("violation", [("ResolveAppeal",)], [["rude"]], True),
        ("violation", [("Label", ["!hide"], ["rude"])], [[]], False),
    ],
)
def test_only_a_clear_act_is_a_ruling(resources, remote, ozone, verdict, acts, expected, taught):
    publish(resources.database, flag(resources.database, [POST], "rude", verdict=verdict))
    for act in acts:
        remote.act(*act)
    assert heard(resources, ozone) == expected
    assert bool(resources.kv.changes(PRECEDENTS).poll()) == taught


def test_closing_an_urgent_report_does_not_teach_that_such_posts_are_harmless(resources, remote, ozone):
    claim = make_claim(POST, "self-harm", verdict="review")
    why = Justification(summary="Intent.", evidence=(Evidence(kind="urgent", text="See this at once."),))
    enter(resources.database, replace(claim, ruling=replace(claim.ruling, cause="policy", justification=why)))
    remote.act("Acknowledge")
    assert heard(resources, ozone) == []
    assert not resources.kv.changes(PRECEDENTS).poll()


@pytest.mark.parametrize(
    "suspicion",
    [
        urgent(EDIT),
        make_claim(EDIT, "threat", verdict="review"),
        make_claim(replace(EDIT, error="it is cut off")),
    ],
)
@pytest.mark.parametrize(
    ("labels", "reason", "act"), [([], "Spam", "Acknowledge"), (["rude"], "Appeal", "ResolveAppeal")]
)
def test_closing_what_users_sent_settles_no_other_version(
    resources, remote, ozone, suspicion, labels, reason, act
):
    publish(resources.database, enter(resources.database, make_claim(POST, *labels), suspicion))
    remote.report(reason, by=POST.did)
    remote.act(act)
    assert heard(resources, ozone) == []


def test_closing_a_report_of_the_original_closes_mere_reports_of_an_edit(resources, remote, ozone):
    claim = make_claim(EDIT, verdict="review", source="reports")
    flag(resources.database, [POST, EDIT])
    enter(resources.database, replace(claim, ruling=replace(claim.ruling, cause="reported")))
    remote.report("Spam")
    remote.act("Acknowledge")
    assert heard(resources, ozone) == [[]]


def test_labelling_the_original_leaves_an_urgent_edit_in_review(resources, remote, ozone):
    database = resources.database
    enter(database, make_claim(POST), urgent(EDIT))
    remote.act("Label", create=["spam"])
    enter(database, *decoded(Moderators(ozone, partial(rule, database, resources.registry)).rulings()))
    case = resources.archive.case(POST.uri)
    assert (list(case.label_cids), case.decision.urgent) == (["spam"], True)


def test_resolving_an_appeal_leaves_an_urgent_post_in_review(resources, remote, ozone):
    publish(resources.database, enter(resources.database, urgent(POST, "rude", "violation")))
    remote.act("ResolveAppeal")
    assert heard(resources, ozone) == []


@pytest.mark.parametrize("uri", [POST.uri, f"at://{AUTHOR}/app.bsky.actor.profile/self"])
def test_a_subject_is_reported_again_when_it_turns_urgent_and_for_each_urgent_edit(
    resources, remote, ozone, uri
):
    first, edit = replace(POST, uri=uri), replace(EDIT, uri=uri)
    again = (urgent(replace(first, attempt=n)) for n in (1, 2))
    for claim in (make_claim(first, "rude", verdict="review"), *again, urgent(edit)):
        enter(resources.database, claim)
        refer(resources.database, [resources.archive.case(uri).decision], {})
        ozone.refer(200)
    assert ["urgent" in each["event"]["comment"] for each in remote.events] == [False, True, True]
    assert len({each["externalId"] for each in remote.events}) == 3


def test_a_users_report_of_an_edit_does_not_keep_the_suspected_original_from_moderators(resources):
    claim = make_claim(EDIT, verdict="review", source="reports")
    claims = make_claim(EDIT), replace(claim, ruling=replace(claim.ruling, cause="reported"))
    decisions = decoded(enter(resources.database, make_claim(POST, "threat", verdict="review"), *claims))
    assert refer(resources.database, decisions, {}) == [POST.uri]


@pytest.mark.parametrize("read", [False, True])
@pytest.mark.parametrize(("source", "kept"), [("actor", []), ("human", ["threat"])])
def test_an_act_keeps_a_label_that_was_not_sent_yet_only_if_a_person_gave_it(
    resources, remote, ozone, read, source, kept
):
    reconciler = LabelReconciler(resources.database)
    reconciler.start_publishing(LABELER, 1)
    messages = flag(resources.database, [replace(POST, attempt=1)], "threat", source=source)
    reconciler.apply(labels_in(messages if read else []), time.time())
    remote.act("Label", create=["rude"])
    assert heard(resources, ozone) == [["rude", *kept]]


@pytest.mark.parametrize("why", ["shadow", "trial", "held", "discarded", "retracted"])
def test_an_act_vouches_for_no_label_that_was_kept_private(resources, remote, ozone, why):
    reconciler = LabelReconciler(resources.database)
    if why not in ("shadow", "trial"):
        reconciler.start_publishing(LABELER, 1)
    reconciler.apply(labels_in(flag(resources.database, [POST], "rude", "threat")), now := time.time())
    if why in ("held", "discarded"):
        with state_store.changing(resources.database, state_store.State) as (_, state):
            state.holds = {"rude": now, "threat": now}
    if why == "discarded":
        reconciler.release([], now, discard=True)
    elif why == "retracted":
        reconciler.retract(state_store.Retraction(0, now), now)
    elif why == "trial":
        reconciler.start_publishing(LABELER, now)
    remote.act("Label", create=["intolerant", "rude"])
    assert heard(resources, ozone) == [["intolerant", "rude"]]


def test_a_taught_label_can_be_declared_ruled_on_and_removed(resources, remote, ozone):
    traffic = Traffic()
    flag(resources.database, examples := [traffic.post("scam") for _ in range(6)])
    teach_from(resources, "scam", [post.uri for post in examples])
    assert "scam" in effective_values(merged(None, resources.snapshot().labels))
    assert (
        decoded([rule(resources.database, resources.registry, examples[0].uri, ["scam"], teach=False)])[0]
        .ruling.labels[0]
        .val
        == "scam"
    )
    publish(resources.database, flag(resources.database, [POST], "rude", "scam"))
    remote.act("Label", negate=["scam"])
    assert heard(resources, ozone) == [["rude"]]


def test_text_values_are_declared_to_warn_on_content_for_every_reader(ozone):
    definitions = merged(None, ozone.account.values())["policies"]["labelValueDefinitions"]
    found = {
        each["identifier"]: (each["blurs"], each["defaultSetting"], each["adultOnly"]) for each in definitions
    }
    assert found["sexual-text"] == found["graphic-text"] == ("content", "warn", False)


@pytest.mark.parametrize(("create", "expected"), [([], []), (["sexual"], ["sexual"])])
def test_a_moderator_removes_a_text_value_or_exchanges_it(resources, remote, ozone, create, expected):
    database, values = resources.database, ["sexual", "sexual-text"]
    reconciler, log = LabelReconciler(database), LabelLog(database, None)
    reconciler.start_publishing(LABELER, 1)
    reconciler.apply(labels_in(flag(database, [POST], "sexual")), time.time())
    send_due(database, log, {1: 5}, values, time.time())
    ozone.deliver(log)
    assert remote.events[0]["event"]["createLabelVals"] == ["sexual-text"]
    remote.act("Label", create=create, negate=["sexual-text"])
    assert heard(resources, ozone) == [expected]
    assert send_due(database, log, {1: 5}, values, time.time() + 5) == 0


def test_removing_a_label_from_the_original_also_lifts_it_from_an_edit(resources, remote, ozone):
    publish(resources.database, flag(resources.database, [POST, EDIT], "rude", "threat"))
    remote.act("Label", negate=["rude"])
    enter(
        resources.database,
        *decoded(Moderators(ozone, partial(rule, resources.database, resources.registry)).rulings()),
    )
    assert list(resources.archive.case(POST.uri).label_cids) == ["threat"]


def test_users_reports_are_filed_once_and_closing_them_approves_but_teaches_nothing(resources, remote, ozone):
    flag(resources.database, [POST])
    remote.report("Spam", comment="It is phishing.")
    remote.report("Rude", by="did:plc:muted", isReporterMuted=True)
    Moderators(ozone, None).rulings()  # It dies before it saves its progress.
    remote.act("Acknowledge")
    assert heard(resources, ozone) == [[]]
    (report,) = reports_on(resources.database, POST.uri)
    assert (report.reporter, report.reason_type, report.reason) == (
        "did:plc:reporter",
        "spam",
        "It is phishing.",
    )
    assert not resources.kv.changes(PRECEDENTS).poll()


def test_an_appeal_in_ozone_is_open_here_until_it_is_resolved_there(resources, remote, ozone):
    remote.report("Appeal", by=POST.did)
    heard(resources, ozone)
    assert [appeal.uri for appeal in open_appeals(resources.database)] == [POST.uri]
    remote.act("ResolveAppeal")
    heard(resources, ozone)
    assert open_appeals(resources.database) == []


def test_a_group_is_one_report_that_lists_its_posts(resources, remote, ozone):
    database, posts = resources.database, copies(15)
    flag(database, posts)
    for claim in BehaviourDetector(database).claims(posts, resources.policy):
        refer(database, decoded(enter(database, claim)), {})
        if claim.post.uri >= posts[9].uri or len(remote.events):
            ozone.refer(200)
    (report,) = remote.events
    assert report["subject"]["uri"] == posts[0].uri and posts[5].uri in report["event"]["comment"]


class ReportedGroup:
    """A group whose last post is also suspected of a threat."""

    def __init__(self, resources, remote, ozone, posts):
        self.resources, self.remote, self.ozone, self.posts = resources, remote, ozone, posts
        flag(resources.database, posts[:-1])
        flag(resources.database, posts[-1:], "threat", verdict="review")
        claims = BehaviourDetector(resources.database).claims(posts, resources.policy)
        for claim in sorted(claims, key=lambda claim: claim.post.seen_at):
            self.enter(claim)

    def enter(self, *claims):
        database = self.resources.database
        refer(database, [each for each in decoded(enter(database, *claims)) if hasattr(each, "verdict")], {})

    def open_report(self):
        """The post of the newest report, once all that are due have been sent."""
        for _ in range(2):
            self.ozone.refer(200)
        uri = [each for each in self.remote.events if "reportType" in each["event"]][-1]["subject"]["uri"]
        return next(post for post in self.posts if post.uri == uri)

    def act(self, post, *action):
        self.remote.act(*action, post=post)
        moderators = Moderators(self.ozone, partial(rule, self.resources.database, self.resources.registry))
        self.enter(*decoded(moderators.rulings()))
        moderators.sent()
        return Counter(self.resources.archive.case(each.uri).decision.verdict for each in self.posts)


def test_a_label_on_a_repeated_post_covers_its_copies_and_so_does_its_removal(resources, remote, ozone):
    group = ReportedGroup(resources, remote, ozone, posts := copies(10))
    first = group.open_report()
    assert group.act(posts[5], "Acknowledge") == {"approve": 1, "review": 9}  # It has no report.
    assert (group.open_report(), len(remote.events)) == (first, 2)
    assert group.act(first, "Label", ["spam"]) == {"approve": 1, "violation": 8, "review": 1}
    assert group.open_report() == posts[-1]
    assert group.act(first, "Label", [], ["spam"]) == {"approve": 9, "review": 1}


@pytest.mark.parametrize("error", [DROPPED, "it is cut off"])
@pytest.mark.parametrize("unread", [1, 10])
def test_a_group_with_unread_media_is_reported_and_settled_as_one(resources, remote, ozone, error, unread):
    posts = [replace(post, error=error) if n < unread else post for n, post in enumerate(copies(10))]
    group = ReportedGroup(resources, remote, ozone, posts)
    assert group.open_report() == posts[0]
    assert group.act(posts[0], "Acknowledge") == {"approve": 9, "review": 1}


def test_a_label_in_a_pile_on_covers_one_post_and_the_rest_are_reported_again(resources, remote, ozone):
    group = ReportedGroup(resources, remote, ozone, posts := pile_on(10))
    assert group.act(group.open_report(), "Label", ["rude"]) == {"violation": 1, "review": 9}
    assert group.act(group.open_report(), "Acknowledge") == {"violation": 1, "approve": 8, "review": 1}
    assert group.open_report() == posts[-1]


def test_closing_a_report_of_an_account_leaves_its_label_to_its_strikes(tmp_path, remote, ozone):
    (policy := tmp_path / "policy.toml").write_text(STRIKES)
    resources, struck = make_resources(state=tmp_path, policy=policy), rude(3, 2, 1)
    ledger, database = Ledger(resources.database), resources.database
    LabelReconciler(database).start_publishing(LABELER, 0)
    labelled = ledger.enter(*struck)
    ledger.enter(make_claim(account_subject(AUTHOR, time.time()), verdict="review", source="reports"))
    assert labelled and ReviewQueue(database).waiting("", 9)

    time.sleep(0.002)  # Ozone gives times to the millisecond.
    closed = {"event": {"$type": EVENT + "Acknowledge"}, "subject": {"$type": ACCOUNT, "did": AUTHOR}}
    remote.call("", closed, LABELER)
    claims = decoded(Moderators(ozone, partial(rule, database, resources.registry)).rulings())
    assert (ledger.enter(*claims), ReviewQueue(database).waiting("", 9)) == (labelled, [])
    assert ledger.enter(ruling(struck[0].post)) == {}
