"""Accounts, profiles and several versions of a post, in the ledger and its review queue."""

import itertools
import time
from functools import reduce

import pytest
from msgspec.structs import replace

from streams.atproto.syntax import tid
from streams.events import PROFILES, Account, Delete, Evidence, Label
from streams.labeler.reports import Report, file_report, reports_on
from streams.ledger.accounts import account_subject
from streams.ledger.archive import Archive
from streams.ledger.case import Case
from streams.ledger.deciding import decide
from streams.ledger.review_queue import ReviewQueue
from streams.ledger.updates import apply_event
from streams.ledger.writer import LedgerWriter
from streams.revs import local_rev
from streams.times import DAY_S
from streams.topics import LABELS
from tests.support import fold, make_claim, make_post

DID = "did:plc:author"
PROFILE = f"at://{DID}/{PROFILES}/self"


class Ledger:
    def __init__(self, database):
        self.writer, self.labels = LedgerWriter(database, 7 * DAY_S, DAY_S), list[Label]()
        self.archive, self.queue = Archive(database), ReviewQueue(database)

    def enter(self, *events):
        for event in events:
            unsent = self.writer.apply([event])
            self.writer.acknowledge(unsent)
            self.labels += [LABELS.decode(each.value) for each in unsent.values() if each.topic == "labels"]

    def waiting(self):
        return [(each.uri, each.kind) for each in self.queue.waiting("", 9)]


@pytest.fixture
def ledger(database):
    return Ledger(database)


def suspicion(subject, *labels, source="actor"):
    return make_claim(subject, *labels, verdict="review", source=source)


def ruling(subject, *labels):
    return replace(make_claim(subject, *labels, source="human"), ruled_at_ms=round(subject.seen_at * 1000))


def profile(text, rev):
    return make_post(text, uri=PROFILE, rev=rev, cid=f"cid{rev}", embedding=b"judged")


def test_a_ruling_on_an_account_settles_only_what_came_before_it(ledger):
    first, second, third = (account_subject(DID, time.time() + seconds) for seconds in (-3, -2, -1))
    ledger.enter(suspicion(first, "spam", source="behaviour"))
    assert ledger.waiting() == [(DID, "spam")]

    ledger.enter(ruling(second, "spam"), suspicion(first, "spam", source="late"))
    assert (ledger.waiting(), fold(ledger.labels)) == ([], {(DID, None, "spam")})
    ledger.enter(suspicion(third, "spam", source="behaviour"))
    assert ledger.waiting() == []
    ledger.enter(suspicion(third, "threat", source="other"))
    assert (ledger.waiting(), fold(ledger.labels)) == ([(DID, "threat")], {(DID, None, "spam")})

    ledger.enter(Account(did=DID, rev=local_rev(), active=False, status="deleted"))
    assert (ledger.waiting(), fold(ledger.labels), ledger.archive.case(DID).claims) == ([], set(), ())


@pytest.mark.parametrize("order", [1, -1])
def test_a_persons_label_comes_back_with_a_deleted_account_unless_it_was_forgotten(ledger, order):
    now = time.time()
    label = ruling(replace(account_subject(DID, now - 9), text="their own words"), "spam")

    def status(at, active):
        return Account(did=DID, rev=tid(now + at), active=active, status=None if active else "deleted")

    ledger.enter(*[label, status(-8, False)][::order], label)
    assert not fold(ledger.labels) and "their own words" not in repr(ledger.archive.case(DID))
    ledger.enter(status(-7, True), label, status(-8, False))
    assert fold(ledger.labels) == {(DID, None, "spam")}

    ledger.enter(status(-6, False), Delete(uri=DID, did=DID, rev=local_rev()), status(9, True))
    assert (fold(ledger.labels), ledger.archive.case(DID).suspended) == (set(), ())


def test_a_deletion_erases_what_reporters_wrote_of_posts_that_the_ledger_no_longer_has(ledger, database):
    uris = [f"at://{did}/app.bsky.feed.post/old" for did in (DID, f"{DID}a")]
    for uri in uris:
        file_report(database, Report(uri, "cid", "did:plc:other", time.time() - 9, False, "A quote."), uri)
    ledger.enter(Account(did=DID, rev=tid(time.time()), active=False, status="deleted"))
    assert [each.reason for uri in uris for each in reports_on(database, uri)] == ["", "A quote."]


def test_a_label_that_was_lifted_after_the_archive_expired_does_not_return_with_a_pinned_post(ledger):
    labelled, pinned, pinned_again = (profile("doubtful", rev) for rev in "345")
    ledger.enter(suspicion(labelled, "rude"), ruling(labelled, "rude"), suspicion(pinned, "rude"))
    ledger.enter(ruling(replace(pinned, text="", embedding=b"", seen_at=time.time() + 1)))
    ledger.enter(suspicion(pinned_again, "rude"))
    assert (ledger.waiting(), fold(ledger.labels)) == ([], set())


def test_reports_follow_a_profile_through_its_edits_until_a_ruling_in_any_order():
    first, second, third = (profile(f"version {rev}", rev) for rev in "345")
    reports = [replace(suspicion(first, source="reports"), reporters=count) for count in (1, 6)]
    events = [make_claim(first), make_claim(third), *reports]

    def outcomes(*more):
        orders = itertools.permutations([*events, *more])
        decisions = (decide(reduce(apply_event, order, Case(PROFILE, DID))) for order in orders)
        return {(each.verdict, each.cid) for each in decisions}

    assert outcomes() == {("review", third.cid)}
    assert outcomes(ruling(first)) == outcomes(ruling(second)) == {("approve", third.cid)}


def test_only_a_profiles_newest_version_counts_and_a_ruling_lasts_while_its_content_does(ledger):
    ledger.enter(suspicion(profile("doubtful", "3"), "rude"), make_claim(profile("harmless", "4")))
    assert ledger.waiting() == []

    ledger.enter(suspicion(profile("abuse", "5"), "rude"), ruling(profile("abuse", "5"), "rude"))
    ledger.enter(suspicion(profile("abuse", "6"), "rude"))
    assert (ledger.waiting(), [(each.cid, each.neg) for each in ledger.labels]) == ([], [("cid5", False)])

    ledger.enter(make_claim(profile("abuse that machines miss", "7")))
    assert (ledger.waiting(), fold(ledger.labels)) == ([(PROFILE, "rude")], set())
    ledger.enter(
        ruling(replace(profile("mended", "8"), seen_at=time.time() + 1)), make_claim(profile("calm", "9"))
    )
    assert (ledger.waiting(), fold(ledger.labels)) == ([], set())


@pytest.mark.parametrize("urgent", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_a_version_in_review_reaches_a_person_although_another_is_labelled(ledger, order, urgent):
    first = make_post("abuse", rev="3")
    second = replace(first, text="doubtful", rev="4", cid="edited")
    doubt = suspicion(second, "self-harm")
    why = replace(doubt.ruling.justification, evidence=(Evidence(kind="urgent", text="Help."),) * urgent)
    doubt = replace(doubt, ruling=replace(doubt.ruling, justification=why))
    ledger.enter(*[make_claim(first, "rude"), doubt][::order])
    ledger.enter(ruling(first, "rude"))
    assert ([uri for uri, _ in ledger.waiting()], ledger.archive.post(first.uri)) == ([first.uri], second)

    ledger.enter(ruling(second, "rude"))
    assert (ledger.waiting(), [each.neg for each in ledger.labels]) == ([], [False])
