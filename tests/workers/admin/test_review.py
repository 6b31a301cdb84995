import time

import pytest

from streams.errors import Misconfigured
from streams.events import Delete, Edit, Media
from streams.ledger.case import EARLIEST_REV
from streams.ledger.writer import LedgerWriter
from streams.topics import MEDIA, POSTS
from tests.labeling import decoded, enter, flag, labels_in, network_post
from tests.support import make_claim, make_resources
from workers.admin.review import judge_again, rule
from workers.registry.precedents import PRECEDENTS, decode_precedent

POST = network_post("a", embedding=b"\0\x3c")


@pytest.fixture
def resources(tmp_path):
    return make_resources(state=tmp_path)


def deliver(resources, *messages):
    return [(label.val, label.neg) for label in labels_in(enter(resources.database, *decoded(messages)))]


def precedents(resources):
    return [decode_precedent(value).labels for value in resources.kv.changes(PRECEDENTS).poll().values()]


def test_a_ruling_outranks_the_machine_and_becomes_a_precedent(resources):
    flag(resources.database, [POST], "threat")
    assert deliver(resources, rule(resources.database, resources.registry, POST.uri, ["rude"])) == [
        ("threat", True),
        ("rude", False),
    ]
    assert precedents(resources) == [("rude",)]
    assert flag(resources.database, [network_post("a", attempt=1)], "threat") == []
    assert judge_again(resources.database, POST.uri) is None


def test_of_two_rulings_made_before_the_ledger_reads_either_the_later_counts(resources):
    flag(resources.database, [POST])
    first, second = (
        rule(resources.database, resources.registry, POST.uri, ["threat"], at=100),
        rule(resources.database, resources.registry, POST.uri, ["rude"], at=101),
    )
    assert deliver(resources, second, first) == [("rude", False)]


def test_a_later_ruling_counts_though_the_clock_was_set_back(resources):
    flag(resources.database, [POST])
    stores = resources.database, resources.registry
    deliver(resources, rule(*stores, POST.uri, ["threat"], at=time.time() + 3600))
    assert deliver(resources, rule(*stores, POST.uri, [])) == [("threat", True)]


def test_a_label_can_be_overturned_after_its_post_has_left_the_archive(resources):
    flag(resources.database, [POST], "threat")
    LedgerWriter(resources.database, 0, 0).expire(time.time() + 10**7)
    assert deliver(resources, rule(resources.database, resources.registry, POST.uri, [])) == [
        ("threat", True)
    ]
    assert precedents(resources) == []


def test_a_ruling_on_an_old_version_leaves_the_edit_alone(resources):
    flag(resources.database, [POST, network_post("a", cid="edited", rev="3b")], "threat")
    assert deliver(resources, rule(resources.database, resources.registry, POST.uri, [], cid=POST.cid)) == []


def test_a_ruling_needs_a_known_post_and_known_labels(resources):
    with pytest.raises(Misconfigured, match="no post"):
        rule(resources.database, resources.registry, POST.uri, [])
    flag(resources.database, [POST])
    with pytest.raises(Misconfigured, match="no label 'rdue'"):
        rule(resources.database, resources.registry, POST.uri, ["rdue"])


def test_judging_again_raises_the_attempt_and_fetches_media_anew(resources):
    flag(resources.database, [network_post("a", attempt=2, media=(Media(kind="image", cid="x"),), retries=4)])
    message = judge_again(resources.database, POST.uri)
    (post,) = decoded([message])
    assert (message.topic, post.attempt, post.retries, post.rev) == (MEDIA.name, 3, 0, POST.rev)


def test_a_fetched_post_is_judged_and_keeps_its_label_until_a_delete(resources):
    fetched = network_post("a", rev="")
    assert judge_again(resources.database, POST.uri) is None
    message = judge_again(resources.database, POST.uri, fetched)
    assert message.topic == POSTS.name
    assert labels_in(enter(resources.database, make_claim(*decoded([message]), "rude")))
    names = {"uri": POST.uri, "did": POST.did}
    assert enter(resources.database, Edit(**names, rev=POST.rev, cid="edited")) == []
    (again,) = decoded([judge_again(resources.database, POST.uri)])
    assert (again.cid, again.rev, again.attempt) == (fetched.cid, EARLIEST_REV, 2)
    enter(resources.database, Delete(**names, rev="3z"))
    assert judge_again(resources.database, POST.uri, network_post("a", cid="edited")) is None


def test_a_label_that_may_be_for_another_version_makes_no_precedent(resources):
    edit = network_post("a", cid="edited", rev="3b", embedding=POST.embedding)
    flag(resources.database, [POST, edit], "threat")
    rule(resources.database, resources.registry, POST.uri, ["threat"])
    assert precedents(resources) == []
