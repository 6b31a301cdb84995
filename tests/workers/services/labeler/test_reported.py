"""From filed reports, through the ledger, to the review queue."""

import asyncio
import itertools
import json
import time

import pytest
from msgspec.structs import replace

from streams.atproto.syntax import tid
from streams.events import Account, Delete, Edit
from streams.labeler.reasons import REASONS, short_name
from streams.labeler.reports import Report, file_report, reports_on
from streams.ledger.review_queue import ReviewQueue
from streams.revs import local_rev
from streams.topics import POSTS, VERDICTS
from tests.labeling import decoded, enter, flag, network_post
from tests.reviewing import doubt
from tests.servers import AUTHOR
from tests.support import make_resources
from workers.admin.explain import explain_subject
from workers.admin.review import rule
from workers.services.labeler.declaration import POSTS_ONLY, merged
from workers.services.labeler.reported import ReportForwarder

POST = network_post("a")


class Site:
    """Stands in for the bus, and for the network, which has only `POST`."""

    def __init__(self, resources):
        self.resources, self.database, self.sent = resources, resources.database, []
        self.tokens = map(str, itertools.count())

    async def send(self, messages):
        self.sent += messages

    async def record(self, uri):
        return POST if uri == POST.uri else None

    def report(self, uri, cid, *reporters, reason_type="spam"):
        for reporter in reporters:
            report = Report(
                uri, cid, f"did:plc:{reporter}", time.time(), False, "It is phishing.", reason_type
            )
            file_report(self.database, report, next(self.tokens))
        asyncio.run(ReportForwarder(self.database, self, self.resources.snapshot).forward_due(self))
        # Every claim so far comes again, the newest first.
        enter(self.database, *decoded(each for each in reversed(self.sent) if each.topic == VERDICTS.name))

    def rule(self, uri, *labels):
        enter(self.database, *decoded([rule(self.database, self.resources.registry, uri, labels)]))
        time.sleep(0.002)  # A ruling's time is rounded to the millisecond.

    def queue(self):
        return [each.uri for each in ReviewQueue(self.database).waiting("", 100)]


@pytest.fixture
def site(tmp_path):
    return Site(make_resources(state=tmp_path))


def test_six_reports_put_an_approved_post_at_the_top_once_and_explain_shows_them(site):
    likely, unlikely = network_post("likely"), network_post("unlikely")
    flag(site.database, [POST])
    enter(site.database, doubt(likely, "rude", score=0.99), doubt(unlikely, "rude", score=0.4))
    site.report(POST.uri, POST.cid, *"aaaaaa")
    assert site.queue() == [likely.uri, POST.uri, unlikely.uri]
    for reporter in "bcdef":
        site.report(POST.uri, POST.cid, reporter, reason_type="misleading-scam")
    assert site.queue() == [POST.uri, likely.uri, unlikely.uri]
    assert sum(each.topic == POSTS.name for each in site.sent) == 1

    found = explain_subject(site.database, None, POST.uri)
    assert (found.decision.verdict, found.decision.cause, found.decision.labels) == ("review", "reported", ())
    assert found.decision.justification.summary == "Reported by 6 accounts for misleading-scam (5), spam (1)."
    assert [each["reason"] for each in found.reports] == ["It is phishing."] * 11
    assert len(found.claims) == 2


def test_a_ruling_holds_against_reports_until_an_edit(site):
    flag(site.database, [POST])
    site.report(POST.uri, POST.cid, "a")
    site.rule(POST.uri)
    site.report(POST.uri, POST.cid, *"abcdef")
    assert site.queue() == []
    edit = replace(network_post("b"), uri=POST.uri, rev="3bbbbbbbbbbbb")
    enter(site.database, Edit(uri=edit.uri, did=edit.did, rev=edit.rev, cid=edit.cid))
    flag(site.database, [edit])
    assert site.queue() == []
    site.report(edit.uri, edit.cid, "a")
    assert site.queue() == [POST.uri]


def test_a_post_that_was_never_seen_is_judged_and_then_queued_unless_it_is_labelled(site):
    site.report(network_post("absent").uri, POST.cid, "a")
    site.report(POST.uri, POST.cid, "a")
    (fetched,) = decoded(each for each in site.sent if each.topic == POSTS.name)
    flag(site.database, [fetched])
    assert site.queue() == [POST.uri]
    flag(site.database, [replace(fetched, attempt=2)], "threat")
    assert site.queue() == []


def test_an_account_returns_after_a_ruling_only_for_new_reporters(site):
    site.report(AUTHOR, "", *"ab")
    assert site.queue() == [AUTHOR]
    site.rule(AUTHOR)
    site.report(AUTHOR, "", *"ab")
    assert site.queue() == []
    site.report(AUTHOR, "", "c")
    summary = site.resources.archive.case(AUTHOR).decision.justification.summary
    assert (site.queue(), summary) == ([AUTHOR], "Reported by 1 account for spam (1).")


def test_a_reported_profile_keeps_its_place_in_the_queue_when_it_is_edited(site):
    profile = replace(POST, uri=f"at://{AUTHOR}/app.bsky.actor.profile/self")
    flag(site.database, [profile])
    enter(site.database, doubt(POST, "rude", score=0.99))
    site.report(profile.uri, profile.cid, *"abc")
    assert site.queue() == [profile.uri, POST.uri]
    flag(site.database, [replace(profile, cid=network_post("b").cid, rev="3bbbbbbbbbbbb")])
    assert site.queue() == [profile.uri, POST.uri]
    site.rule(profile.uri)
    assert site.queue() == [POST.uri]


def test_a_delete_erases_what_reporters_wrote_and_a_deleted_reporter_leaves_no_trace(site):
    flag(site.database, [POST])
    site.report(POST.uri, POST.cid, *"ab")
    enter(site.database, Account(did="did:plc:a", rev="3zzzzzzzzzzzz", active=False, status="deleted"))
    assert [each.reporter for each in reports_on(site.database, POST.uri)] == ["did:plc:b"]
    enter(site.database, Delete(uri=POST.uri, did=POST.did, rev="3zzzzzzzzzzzz"))
    site.report(POST.uri, POST.cid, "c")
    assert (site.queue(), [each.reason for each in reports_on(site.database, POST.uri)]) == ([], ["", ""])


def test_a_late_report_keeps_no_words_about_a_deleted_account_and_no_deleted_reporter(site):
    for did in (AUTHOR, "did:plc:gone"):
        enter(site.database, Account(did=did, rev=tid(time.time() - 9), active=False, status="deleted"))
    for uri, cid in ((POST.uri, POST.cid), (AUTHOR, "")):
        for reporter in ("did:plc:a", "did:plc:gone"):
            file_report(site.database, Report(uri, cid, reporter, time.time(), False, "No."), uri + reporter)
        assert [(each.reporter, each.reason) for each in reports_on(site.database, uri)] == [
            ("did:plc:a", "")
        ]


def test_a_report_keeps_no_words_about_a_post_that_was_deleted_unseen(site):
    site.report(uri := network_post("absent").uri, POST.cid, "a")
    assert [each.reason for each in reports_on(site.database, uri)] == [""]


def test_a_forgotten_account_can_be_reported_again(site):
    site.report(AUTHOR, "", "a")
    enter(site.database, Account(did=AUTHOR, rev=local_rev(), active=False, status="deleted"))
    site.report(AUTHOR, "", "b")
    assert [each.reason for each in reports_on(site.database, AUTHOR)] == ["It is phishing.", ""]


def test_the_reasons_are_those_of_the_lexicon(shared):
    lexicon = json.loads((shared / "atproto/lexicons/com/atproto/moderation/defs.json").read_text())
    assert set(map(short_name, lexicon["defs"]["reasonType"]["knownValues"])) == REASONS
    assert short_name("com.atproto.moderation.defs#reasonAliceLivesAtNumber5") == "other"


def test_only_our_own_older_declaration_is_widened_to_accounts():
    assert "account" in merged(dict(POSTS_ONLY), {})["subjectTypes"]
    assert merged({"subjectTypes": ["record"]}, {})["subjectTypes"] == ["record"]
