"""From filed reports, through the ledger, to the review queue."""

import asyncio
import itertools
import json
import time

import pytest
from msgspec.structs import replace

from streams.events import Account, Delete, Edit
from streams.labeler.reasons import REASONS, short_name
from streams.labeler.reports import Report, file_report, reports_on
from streams.ledger.review_queue import ReviewQueue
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


class Desk:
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
def desk(tmp_path):
    return Desk(make_resources(state=tmp_path))


def test_six_reports_put_an_approved_post_at_the_top_once_and_explain_shows_them(desk):
    likely, unlikely = network_post("likely"), network_post("unlikely")
    flag(desk.database, [POST])
    enter(desk.database, doubt(likely, "rude", score=0.99), doubt(unlikely, "rude", score=0.4))
    desk.report(POST.uri, POST.cid, *"aaaaaa")
    assert desk.queue() == [likely.uri, POST.uri, unlikely.uri]
    for reporter in "bcdef":
        desk.report(POST.uri, POST.cid, reporter, reason_type="misleading-scam")
    assert desk.queue() == [POST.uri, likely.uri, unlikely.uri]
    assert sum(each.topic == POSTS.name for each in desk.sent) == 1

    found = explain_subject(desk.database, None, POST.uri)
    assert (found.decision.verdict, found.decision.cause, found.decision.labels) == ("review", "reported", ())
    assert found.decision.justification.summary == "Reported by 6 accounts for misleading-scam (5), spam (1)."
    assert [each["reason"] for each in found.reports] == ["It is phishing."] * 11
    assert len(found.claims) == 2


def test_a_ruling_holds_against_reports_until_an_edit(desk):
    flag(desk.database, [POST])
    desk.report(POST.uri, POST.cid, "a")
    desk.rule(POST.uri)
    desk.report(POST.uri, POST.cid, *"abcdef")
    assert desk.queue() == []
    edit = replace(network_post("b"), uri=POST.uri, rev="3bbbbbbbbbbbb")
    enter(desk.database, Edit(uri=edit.uri, did=edit.did, rev=edit.rev, cid=edit.cid))
    flag(desk.database, [edit])
    assert desk.queue() == []
    desk.report(edit.uri, edit.cid, "a")
    assert desk.queue() == [POST.uri]


def test_a_post_that_was_never_seen_is_judged_and_then_queued_unless_it_is_labelled(desk):
    desk.report(network_post("absent").uri, POST.cid, "a")
    desk.report(POST.uri, POST.cid, "a")
    (fetched,) = decoded(each for each in desk.sent if each.topic == POSTS.name)
    flag(desk.database, [fetched])
    assert desk.queue() == [POST.uri]
    flag(desk.database, [replace(fetched, attempt=2)], "threat")
    assert desk.queue() == []


def test_an_account_returns_after_a_ruling_only_for_new_reporters(desk):
    desk.report(AUTHOR, "", *"ab")
    assert desk.queue() == [AUTHOR]
    desk.rule(AUTHOR)
    desk.report(AUTHOR, "", *"ab")
    assert desk.queue() == []
    desk.report(AUTHOR, "", "c")
    summary = desk.resources.archive.case(AUTHOR).decision.justification.summary
    assert (desk.queue(), summary) == ([AUTHOR], "Reported by 1 account for spam (1).")


def test_a_reported_profile_keeps_its_place_in_the_queue_when_it_is_edited(desk):
    profile = replace(POST, uri=f"at://{AUTHOR}/app.bsky.actor.profile/self")
    flag(desk.database, [profile])
    enter(desk.database, doubt(POST, "rude", score=0.99))
    desk.report(profile.uri, profile.cid, *"abc")
    assert desk.queue() == [profile.uri, POST.uri]
    flag(desk.database, [replace(profile, cid=network_post("b").cid, rev="3bbbbbbbbbbbb")])
    assert desk.queue() == [profile.uri, POST.uri]
    desk.rule(profile.uri)
    assert desk.queue() == [POST.uri]


def test_a_delete_erases_what_reporters_wrote_and_a_deleted_reporter_leaves_no_trace(desk):
    flag(desk.database, [POST])
    desk.report(POST.uri, POST.cid, *"ab")
    enter(desk.database, Account(did="did:plc:a", rev="3zzzzzzzzzzzz", active=False, status="deleted"))
    assert [each.reporter for each in reports_on(desk.database, POST.uri)] == ["did:plc:b"]
    enter(desk.database, Delete(uri=POST.uri, did=POST.did, rev="3zzzzzzzzzzzz"))
    desk.report(POST.uri, POST.cid, "c")
    assert (desk.queue(), reports_on(desk.database, POST.uri)[-1].reason) == ([], "")


def test_the_reasons_are_those_of_the_lexicon(shared):
    lexicon = json.loads((shared / "atproto/lexicons/com/atproto/moderation/defs.json").read_text())
    assert set(map(short_name, lexicon["defs"]["reasonType"]["knownValues"])) == REASONS
    assert short_name("com.atproto.moderation.defs#reasonAliceLivesAtNumber5") == "other"


def test_only_our_own_older_declaration_is_widened_to_accounts():
    assert "account" in merged(dict(POSTS_ONLY), {})["subjectTypes"]
    assert merged({"subjectTypes": ["record"]}, {})["subjectTypes"] == ["record"]
