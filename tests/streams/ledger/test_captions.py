import pytest
from msgspec.structs import replace

from streams.events import Delete, Media
from streams.topics import MEDIA
from tests.support import make_claim, make_post, make_resources

POST = make_post(media=(Media(kind="image", caption_skipped=True),))


@pytest.fixture
def resources(tmp_path):
    return make_resources(state=tmp_path)


def sent_back(resources, *events):
    unsent = resources.ledger.apply(events)
    resources.ledger.acknowledge(unsent)
    return [MEDIA.decode(message.value) for message in unsent.values() if message.topic == MEDIA.name]


@pytest.mark.parametrize(
    "claims",
    [
        [make_claim(POST, "threat")],
        [make_claim(POST, verdict="review")],
        [make_claim(POST, source="filter"), make_claim(POST, "scam", source="trend:scam")],
        [make_claim(POST, "scam", source="trend:scam"), make_claim(POST, source="filter")],
    ],
    ids=["label", "review", "trend", "trend first"],
)
def test_a_flagged_post_goes_back_once_and_its_decision_gains_the_caption(resources, claims):
    [again] = [post for claim in claims * 2 for post in sent_back(resources, claim)]
    assert again == replace(POST, attempt=1)
    first = resources.archive.case(POST.uri).decision
    captioned = replace(again, media=(Media(kind="image", caption="A boat."),))
    machine = next(claim for claim in claims if not claim.source.startswith("trend"))
    assert not sent_back(resources, replace(machine, post=captioned, source="actor"))
    decision = resources.archive.case(POST.uri).decision
    assert (decision.verdict, decision.labels) == (first.verdict, first.labels)
    assert decision.media[0].caption == resources.archive.post(POST.uri).media[0].caption == "A boat."


def test_an_approved_post_that_a_person_labels_gains_the_caption_and_stays_their_decision(resources):
    assert not sent_back(resources, make_claim(POST, source="filter"))
    [again] = sent_back(resources, make_claim(POST, "rude", source="human"))
    captioned = replace(again, media=(Media(kind="image", caption="A boat."),))
    assert not sent_back(resources, make_claim(captioned))
    decision = resources.archive.case(POST.uri).decision
    assert (decision.stage, decision.verdict, decision.media[0].caption) == ("human", "violation", "A boat.")


def test_an_approved_or_deleted_post_gets_no_caption(resources):
    assert not sent_back(resources, make_claim(POST, source="filter"))
    assert not sent_back(resources, make_claim(POST, "threat"), Delete(uri=POST.uri, did=POST.did, rev="2"))
