import tracemalloc
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from models.trends.embeddings import Space
from models.trends.window import MIN_AUTHORS, Observation, SlidingWindow
from tests.vectors import Traffic

SPACE = Space("text", "test", 384)


def seen(posts):
    return [
        Observation(p.uri, zlib.crc32(p.did.encode()) << 24, p.seen_at, p.risk, p.embedding) for p in posts
    ]


def bursts(posts, batch=100, window=None):
    window, found = window or SlidingWindow(SPACE), []
    for at in range(0, len(posts), batch):
        window.add(seen(posts[at : at + batch]))
        found += window.bursts([post.embedding for post in posts[at : at + batch]])
    return found


def test_a_new_topic_bursts_and_a_steady_one_does_not():
    traffic = Traffic()
    posts = traffic.minutes(10, greeting=10) + traffic.minutes(3, greeting=10, scam=8)
    found, scams = bursts(posts), {post.uri for post in posts if "scam" in post.text}
    assert found
    assert all(set(burst.uris) <= scams for burst in found)
    assert len(found[0].uris) <= 20
    assert found[-1].posts == len(found[-1].uris) == 24
    assert found[-1].risk == pytest.approx(0.1)


def test_a_campaign_spread_evenly_through_a_file_is_raised_and_one_authors_flood_is_not():
    traffic, window = Traffic(), SlidingWindow(SPACE)
    posts = traffic.minutes(10, scam=3, rare=1) + [traffic.post("flood", author="one") for _ in range(40)]
    window.add(seen(posts))
    seeds = [post.embedding for post in posts]
    assert not list(window.bursts(seeds))
    (cluster,) = window.bursts(seeds, timed=False)
    assert (set(cluster.uris), cluster.growth) == ({post.uri for post in posts if "scam" in post.text}, 1)


def test_a_steady_topic_bursts_when_it_outgrows_its_past():
    traffic = Traffic()
    (*_, last) = bursts(traffic.minutes(10, match=2) + traffic.minutes(2, match=30))
    assert 4 <= last.growth < 20


def test_a_rise_in_all_traffic_is_no_burst():
    traffic = Traffic()
    assert not bursts(traffic.minutes(10, rate=30, greeting=2) + traffic.minutes(3, rate=300, greeting=20))


@pytest.mark.parametrize(("authors", "raised"), [(1, False), (MIN_AUTHORS - 1, False), (MIN_AUTHORS, True)])
def test_authors_count_and_posts_do_not(authors, raised):
    traffic = Traffic()
    posts = traffic.minutes(10) + [traffic.post("spam", author=f"a{n % authors}") for n in range(200)]
    assert bool(bursts(posts + traffic.minutes(1))) == raised


def test_bots_that_post_all_day_are_no_burst():
    traffic, posts = Traffic(), []
    for _ in range(30):
        posts += traffic.minutes(1, rate=40) + [traffic.post("weather", author=f"bot{n}") for n in range(20)]
    window = SlidingWindow(SPACE)
    window.add(seen(posts[:600]))
    assert not bursts(posts[600:], 60, window)


def test_a_steady_topic_among_few_authors_is_no_burst():
    posts = Traffic().minutes(10, greeting=20)
    assert not bursts([replace(post, did=f"regular{n % 29}") for n, post in enumerate(posts)])


def test_a_flood_in_the_past_does_not_make_a_steady_topic_a_burst():
    traffic = Traffic()
    posts = traffic.minutes(3, greeting=5) + [traffic.post(author="flood") for _ in range(3000)]
    assert not bursts(posts + traffic.minutes(6, greeting=5))


@settings(max_examples=8)
@given(st.integers(1, 1500))
def test_a_full_window_keeps_the_newest_however_they_were_batched(batch):
    traffic = Traffic()
    posts = traffic.minutes(10) + traffic.minutes(1, scam=20)
    window = SlidingWindow(SPACE, capacity=400)
    for at in range(0, len(posts), batch):
        window.add(seen(posts[at : at + batch]))
    scams = [post for post in posts if "scam" in post.text]
    (burst,) = window.bursts([post.embedding for post in scams])
    assert set(burst.uris) == {post.uri for post in scams}


def test_memory_stays_flat():
    traffic, window = Traffic(), SlidingWindow(SPACE, capacity=200)
    posts, sizes = traffic.minutes(10), []
    tracemalloc.start()
    for _ in range(4):
        bursts(posts, window=window)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] - sizes[1] < 100_000  # A thousand vectors are 1.5 MB.
