"""Repeats and pile-ons, from the trend pool through the ledger to the queue."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from models.policy import load_policy
from models.trends.behaviour import PILE_ON, TEXT, matching
from streams.events import Delete, Evidence
from streams.ledger.archive import Archive
from streams.ledger.groups import Activity
from streams.ledger.review_queue import ReviewQueue
from streams.storage.database import Database
from streams.storage.schema import activity
from streams.trends.activity import KEPT_S, NEIGHBOURS, expire_activity
from tests.groups import ADVERT, copies, pile_on
from tests.labeling import enter, flag, network_post
from tests.reviewing import doubt
from tests.support import make_claim
from workers.offline.training_rows import from_ledger
from workers.pools.trend.behaviour import BehaviourDetector

POLICY = load_policy()


@pytest.fixture
def local(tmp_path):
    return Database(tmp_path / "ledger.sqlite")


def detect(database, *batches, policy=POLICY):
    detector, claims = BehaviourDetector(database), []
    for batch in batches:
        claims += detector.claims(batch, policy)
        detector.delivered()
    return claims


def grouped(database, posts, **options):
    return {claim.post.uri for claim in detect(database, posts, **options)}


def uris(posts):
    return {post.uri for post in posts}


def kinds(database):
    return sorted(each.kind for each in ReviewQueue(database).waiting("", 100))


def test_a_spammer_and_a_pile_on_are_one_item_each_on_replicas_that_get_posts_twice(database):
    posts = [*copies(20), *pile_on(15)]
    flag(database, posts[:30])
    enter(database, *(doubt(post, "rude") for post in posts[30:]))
    dealt = random.Random(1).sample(posts * 2, 70)
    with ThreadPoolExecutor(3) as replicas:
        found = replicas.map(lambda n: detect(database, *([post] for post in dealt[n::3])), range(3))
        list(replicas.map(lambda claims: enter(database, *claims), list(found)))
    queue = ReviewQueue(database)
    assert (kinds(database), queue.counts()) == (["pile-on", "repeats"], {"pile-on": 1, "repeats": 1})
    members = {each.kind: set(queue.members(each.uri)) for each in queue.waiting("", 9)}
    assert members == {"repeats": uris(posts[:20]), "pile-on": uris(posts[20:])}

    flag(database, posts[:19], "rude", source="human")
    assert kinds(database) == ["pile-on", "repeats"]
    enter(database, Delete(uri=posts[19].uri, did=posts[19].did, rev="3zzzzzzzzzzzz"))
    assert (kinds(database), queue.counts()) == (["pile-on"], {"pile-on": 1})
    assert database.rows(activity.select().where(activity.c.uri == posts[19].uri)) == []


def test_each_post_is_claimed_once_unless_its_batch_was_not_delivered(local):
    posts = copies(30)
    crashed = BehaviourDetector(local).claims(posts[:10], POLICY)
    claims = detect(local, posts[:10], *([post] for post in posts[10:]))
    assert (claims[:10], len(claims), uris(claim.post for claim in claims)) == (crashed, 30, uris(posts))


def test_a_flood_is_claimed_whole_and_its_rows_expire(local):
    posts = copies(4 * NEIGHBOURS, every_s=0.01)
    assert uris(claim.post for claim in detect(local, posts[1::2], posts[::2])) == uris(posts)
    expire_activity(local, time.time() + KEPT_S + 1)
    assert local.rows(activity.select()) == []


@pytest.mark.parametrize(
    ("posts", "raised"),
    [
        (copies(9), False),
        (copies(20, every_s=70), False),
        (copies(15, "Thank you!"), False),
        (copies(20, "Thank you!"), True),
        (copies(20, "🎉"), False),
        ([replace(p, text=f"{ADVERT} {n}") for n, p in enumerate(copies(20))], False),
        (copies(20, replayed=True), False),
        (copies(20, origin="upload"), False),
        (
            [
                replace(p, text=f"@user{n}.bsky.social {ADVERT.upper()}{'!' * n}")
                for n, p in enumerate(copies(10))
            ],
            True,
        ),
        (
            [replace(p, links=(f"https://a.example/x?utm_id={n}",)) for n, p in enumerate(copies(10, ""))],
            True,
        ),
        ([replace(p, links=(f"https://a.example/x?v={n}",)) for n, p in enumerate(copies(10, ""))], False),
        ([replace(p, did=f"did:plc:{n}") for n, p in enumerate(copies(20))], False),
        (pile_on(15, risk=0.01), False),
        ([replace(p, did="did:plc:one", text="") for p in pile_on(15)], False),
        ([replace(p, risk=0.5 if n % 3 == 0 else 0.01) for n, p in enumerate(pile_on(90))], False),
        ([replace(p, parent=None, quote=p.parent) for p in pile_on(15)], True),
        ([replace(p, parent=None, parent_text="My new song") for p in pile_on(15)], True),
    ],
    ids=range(17),
)
def test_what_makes_a_group(local, posts, raised):
    assert grouped(local, posts) == (uris(posts) if raised else set())


def test_a_policy_can_spare_an_author_or_turn_a_pattern_off(local):
    spam, replies = copies(20), pile_on(15)
    trusting = replace(POLICY, trusted=(spam[0].did,), actions={"rude": "off"})
    assert grouped(local, spam + replies, policy=trusting) == set()


def test_copies_of_what_a_person_approved_raise_no_new_group_until_that_is_undone(local):
    posts = copies(40)
    flag(local, posts[:10])
    enter(local, *detect(local, posts[:10]))
    flag(local, posts[:1], source="human")
    expire_activity(local, time.time() + KEPT_S + 1)
    assert grouped(local, posts[10:25]) == set()
    enter(local, replace(make_claim(posts[0], "rude", source="human"), ruled_at_ms=5))
    assert grouped(local, posts[25:]) == uris(posts[10:])


def test_a_group_labels_nothing_and_hides_no_label_or_urgent_post(local):
    posts = copies(10)
    flag(local, posts[:1], "rude")
    enter(local, doubt(posts[1], "self-harm", evidence=(Evidence(kind="urgent", text="Now."),)))
    flag(local, posts[2:])
    enter(local, *detect(local, posts))
    verdicts = [Archive(local).case(post.uri).decision.verdict for post in posts]
    assert verdicts == ["violation"] + ["review"] * 9
    urgent, group = ReviewQueue(local).waiting("", 9)
    assert (urgent.uri, set(ReviewQueue(local).members(group.uri))) == (posts[1].uri, uris(posts[2:]))


def test_a_post_whose_edit_is_labelled_is_left_out_of_its_group(local):
    edited, *others = posts = copies(10)
    flag(local, posts)
    enter(local, *detect(local, posts))
    flag(local, [replace(edited, rev="3bbbbbbbbbbbb", cid="edited")], "threat")
    (group,) = (each for each in ReviewQueue(local).waiting("", 9) if each.kind == "repeats")
    assert set(ReviewQueue(local).members(group.uri)) == uris(others)


def test_a_ruling_on_a_post_of_a_group_is_no_training_example(local):
    posts, alone = copies(10), network_post("alone")
    flag(local, [*posts, alone], source="filter")
    enter(local, *detect(local, posts))
    flag(local, [*posts, alone], "spam", source="human")
    assert [row.post.uri for row in from_ledger(local, POLICY, 0)] == [alone.uri]


@given(
    st.lists(st.tuples(st.integers(0, 2500), st.integers(0, 25), st.integers(0, 4)), min_size=10, max_size=60)
)
def test_the_sliding_window_agrees_with_trying_every_window(given):
    posts = [
        Activity(str(n), "k", at + n / 100, "", "", str(by), bool(s)) for n, (at, by, s) in enumerate(given)
    ]
    for pattern, name in ((TEXT, "uri"), (PILE_ON, "did")):
        expected = set()
        for last in posts:
            window = [post for post in posts if last.at - pattern.window_s <= post.at <= last.at]
            suspects = {getattr(post, name) for post in window if post.suspect}
            if len(suspects) >= max(pattern.least, pattern.share * len({getattr(p, name) for p in window})):
                expected |= {post for post in window if post.suspect}
        assert sorted(matching(pattern, posts)) == sorted(expected)
