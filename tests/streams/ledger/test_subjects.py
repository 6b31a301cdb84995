"""Accounts, profiles and several versions of a post, in the ledger and its review queue."""

import time

import pytest
from msgspec.structs import replace

from streams.events import PROFILES, Account, Evidence, Label
from streams.ledger import review_marks
from streams.ledger.accounts import account_subject
from streams.ledger.archive import Archive
from streams.ledger.review_queue import ReviewQueue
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

    def mark_ruled(self, uri, cid):
        with review_marks.ruling(self.writer.database, uri, cid, "ann", [], seen=0, at=time.time()):
            time.sleep(0.001)  # The mark's time is rounded to the millisecond.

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

    ledger.mark_ruled(DID, "")
    ledger.enter(ruling(second, "spam"), suspicion(first, "spam", source="late"))
    assert (ledger.waiting(), fold(ledger.labels)) == ([], {(DID, None, "spam")})
    ledger.enter(suspicion(third, "spam", source="behaviour"))
    assert ledger.waiting() == []
    ledger.enter(suspicion(third, "threat", source="other"))
    assert (ledger.waiting(), fold(ledger.labels)) == ([(DID, "threat")], {(DID, None, "spam")})

    ledger.enter(Account(did=DID, rev=local_rev(), active=False, status="deleted"))
    assert (ledger.waiting(), fold(ledger.labels), ledger.archive.case(DID).claims) == ([], set(), ())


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
    ledger.mark_ruled(first.uri, first.cid)
    ledger.enter(ruling(first, "rude"))
    assert ([uri for uri, _ in ledger.waiting()], ledger.archive.post(first.uri)) == ([first.uri], second)

    ledger.enter(ruling(second, "rude"))
    assert (ledger.waiting(), [each.neg for each in ledger.labels]) == ([], [False])
