import asyncio
import json
import time
from contextlib import aclosing

import pytest
from structlog.testing import capture_logs
from tenacity import wait_none

from streams.atproto.frames import MAX_OPS
from streams.errors import Misconfigured
from streams.events import Account, DeadLetter, Delete, Edit, Post
from streams.sources import live
from streams.sources.endpoints import cursor_key, dial_url, resolve_source
from streams.sources.live import LiveSource
from streams.sources.scope import Scope
from tests.servers import (
    PATHS,
    Relay,
    commit_frame,
    error_frame,
    op_message,
    post_record,
    recorded_frames,
)


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(live, "BACK_OFF", wait_none())
    monkeypatch.setattr(live, "BATCH_WAIT_S", 0.01)


class Reader:
    """Does what ingest does: take a batch, then save its cursor."""

    def __init__(self, url, cursor=None, scope=None, silence_s=60):
        self.cursor, self.events, self.batches = cursor, [], []
        self.stream = LiveSource(url, scope or Scope(), silence_s).follow(self.saved)

    async def saved(self):
        return self.cursor

    @property
    def texts(self):
        return [event.text for event in self.events if isinstance(event, Post)]

    async def until(self, done, between=None):
        async with asyncio.timeout(60), aclosing(self.stream):
            async for batch in self.stream:
                if between:
                    await between(self)
                self.batches.append(batch)
                self.events += batch.events
                self.cursor = self.cursor if batch.cursor is None else batch.cursor
                if done(self):
                    break
        return self

    async def until_text(self, text, between=None):
        return await self.until(lambda reader: text in reader.texts, between)


def said(seq, text, dialect="relay"):
    return op_message(dialect, seq, "create", f"k{seq}", post_record(text))


@pytest.mark.parametrize("dialect", PATHS)
async def test_a_posts_whole_life(dialect):
    with Relay(dialect) as relay:
        uri = relay.post("first")
        relay.edit(uri, "second")
        relay.delete(uri)
        relay.account(False, "deleted")
        reader = await Reader(relay.url).until(lambda reader: len(reader.events) == 5)
    first, edit, second, delete, account = reader.events
    assert [type(event) for event in reader.events] == [Post, Edit, Post, Delete, Account]
    assert reader.texts == ["first", "second"]
    assert first.uri == edit.uri == second.uri == delete.uri == uri
    assert first.cid != second.cid == edit.cid
    assert first.rev < second.rev == edit.rev < delete.rev
    assert (account.active, account.status) == (False, "deleted")
    assert first.origin == cursor_key(relay.url)
    assert reader.cursor == relay.log[-1][0]


async def test_production_frames_give_exactly_the_answer_key(shared):
    folder = shared / "atproto/relay"
    lines = (folder / "expected_v1.jsonl").read_text().splitlines()
    key = [event for event in map(json.loads, lines) if event["kind"] == "commit"]
    expected = {
        (f"at://{event['did']}/{op['collection']}/{op['rkey']}", op["cid"], op["rev"], op["record"]["text"])
        for event in key
        if (op := event["commit"])["collection"] == "app.bsky.feed.post" and op["operation"] != "delete"
    }
    with Relay(messages=recorded_frames(folder / "frames.bin.zst")) as relay:
        reader = await Reader(relay.url).until(lambda reader: reader.cursor == 31527015471)
    posts = [event for event in reader.events if isinstance(event, Post)]
    assert len(posts) == len(expected) == 17
    assert {(post.uri, post.cid, post.rev, post.text) for post in posts} == expected
    assert not any(post.error for post in posts)
    assert not any(isinstance(event, DeadLetter) for event in reader.events)


async def test_trap_1_a_silent_socket_is_dialled_again_from_the_saved_cursor():
    with Relay(scripts=[503, 503]) as relay:
        relay.post("before")

        async def publish_after_a_redial():
            while 1 not in relay.cursors:
                await asyncio.sleep(0.01)
            relay.post("after")

        reader = Reader(relay.url, silence_s=0.3)
        await asyncio.gather(reader.until_text("after"), publish_after_a_redial())
    assert reader.texts == ["before", "after"]


async def test_trap_1_lag_raises_an_alarm():
    old = commit_frame(1, [("create", "k", post_record("old"))], time="2024-01-01T00:00:00Z")
    with Relay(messages=[old]) as relay, capture_logs() as logs:
        await Reader(relay.url).until_text("old")
    assert "source_lagging" in [entry["event"] for entry in logs]


async def test_trap_2_a_quiet_server_never_ends_the_stream():
    with Relay() as relay:

        async def publish_late():
            while len(relay.requests) < 5:
                await asyncio.sleep(0.01)
            relay.post("at last")

        reader = Reader(relay.url, silence_s=0.2)
        await asyncio.gather(reader.until_text("at last"), publish_late())
    assert reader.texts == ["at last"]


async def test_trap_3_every_dial_uses_the_newest_saved_cursor():
    scripts = [[said(5, "a"), said(6, "b")], [said(6, "b2"), said(9, "c")], [said(10, "d")]]
    with Relay(scripts=scripts) as relay:
        await Reader(f"{relay.url}?cursor=4").until_text("d", between=lambda _: asyncio.sleep(0.05))
    assert relay.cursors == [4, 6, 9]


async def test_trap_4_an_error_frame_with_a_type_backs_off_and_resumes(monkeypatch):
    attempts = []
    monkeypatch.setattr(live, "BACK_OFF", lambda state: attempts.append(state.attempt_number) or 0)
    error = error_frame("ConsumerTooSlow", t="#commit")
    with Relay(scripts=[[error], [error], [said(1, "a"), error], 503, [said(2, "b")]]) as relay:
        reader = await Reader(relay.url).until_text("b")
    assert [type(event) for event in reader.events] == [Post, Post]
    assert attempts == [1, 2, 1]
    assert relay.cursors == [None, None, None, 1, 1]


async def test_trap_5_a_commit_without_blocks_advances_the_cursor():
    with Relay(messages=[commit_frame(7, [], tooBig=True, blocks=...)]) as relay, capture_logs() as logs:
        reader = await Reader(relay.url).until(lambda reader: reader.cursor == 7)
    assert reader.events == []
    assert "commit_too_big" in [entry["event"] for entry in logs]


async def test_trap_6_a_bad_frame_is_a_dead_letter_and_the_stream_goes_on():
    large = commit_frame(2, [("create", "k", post_record("large", padding=b"x" * 4_500_000))])
    with Relay(messages=[said(1, "a"), b"\xff\x00", "not binary", large, said(3, "b")]) as relay:
        reader = await Reader(relay.url).until_text("b")
    assert reader.texts == ["a", "large", "b"]
    letters = [event.payload for event in reader.events if isinstance(event, DeadLetter)]
    assert letters == [b"\xff\x00", b"not binary"]
    assert len(relay.requests) == 1


async def test_trap_8_jetstream_v1_is_rewound_and_repeats_are_dropped():
    start = int(time.time() * 1e6)
    late, early, missed, last = (said(start + us, str(us), "v1") for us in (900, 100, 50, 2000))
    with Relay("v1", scripts=[[late, early], [missed, early, late, last]]) as relay:
        reader = await Reader(relay.url).until_text("2000")
    assert reader.texts == ["900", "100", "50", "2000"]
    assert relay.cursors == [None, start + 100 - 5_000_000]


async def test_a_server_that_restarted_its_count_is_read_from_its_beginning():
    with Relay(scripts=[[error_frame("FutureCursor")]]) as relay:
        relay.post("a")
        reader = await Reader(relay.url, cursor=5000).until_text("a")
    assert (relay.cursors, reader.cursor) == ([5000, 0], 1)


async def test_jetstream_v2_refusing_an_old_cursor_is_read_from_its_oldest_event():
    with Relay("v2", scripts=[400, [said(800, "a", "v2")]]) as relay:
        reader = await Reader(relay.url, cursor=5).until_text("a")
    assert (relay.cursors, reader.cursor) == ([5, 10**15], 800)


async def test_a_pause_longer_than_the_watchdog_loses_nothing_and_buffers_little(monkeypatch):
    monkeypatch.setattr(live, "BATCH_EVENTS", 10)
    monkeypatch.setattr(live, "WAITING_BATCHES", 3)
    resumed = []

    async def pause_once(_):
        if not resumed:
            await asyncio.sleep(1.5)
            resumed.append(time.time())

    with Relay() as relay:
        for number in range(300):
            relay.post(str(number))
        reader = await Reader(relay.url, silence_s=1).until_text("299", pause_once)
    assert reader.texts == [str(number) for number in range(300)]
    assert max(len(batch.events) for batch in reader.batches) == 10
    assert 10 < sum(post.seen_at < resumed[0] for post in reader.events) <= 41
    assert all(batch.cursor == int(batch.events[-1].text) + 1 for batch in reader.batches if batch.events)


async def test_scope_filters_posts_but_not_their_lifecycle():
    with Relay() as relay:
        uri = relay.post(post_record("hello", langs=["en"]))
        relay.edit(uri, post_record("hi", langs=["en"]))
        relay.delete(uri)
        relay.post(post_record("olá", langs=["pt-BR"]))
        reader = await Reader(relay.url, scope=Scope(langs=["pt"])).until_text("olá")
    assert [type(event) for event in reader.events] == [Edit, Delete, Post]


@pytest.mark.parametrize("sample", [0, 1])
async def test_a_delete_says_whether_its_post_is_in_the_sample(sample):
    with Relay() as relay:
        relay.delete(relay.post("hello"))
        reader = await Reader(relay.url, scope=Scope(sample=sample)).until(lambda reader: reader.cursor == 2)
    assert reader.events[-1].sampled == bool(sample)


async def test_an_edit_that_changes_the_language_is_still_judged():
    with Relay() as relay:
        uri = relay.post(post_record("olá", langs=["pt"]))
        relay.edit(uri, post_record("abuse", langs=["en"]))
        relay.post(post_record("fim", langs=["pt"]))
        reader = await Reader(relay.url, scope=Scope(langs=["pt"])).until_text("fim")
    assert reader.texts == ["olá", "abuse", "fim"]


@pytest.mark.parametrize(("announced", "taken_for_new"), [(True, 0), (False, MAX_OPS)])
async def test_a_resync_is_marked_as_replayed_even_if_its_start_was_missed(announced, taken_for_new):
    with Relay("v2") as relay:
        relay.post("before")
        relay.resync({f"k{n}": post_record("old") for n in range(300)}, announce=announced)
        relay.post("after")
        reader = await Reader(relay.url).until_text("after")
    new = [post.text for post in reader.events if not post.replayed]
    assert (len(reader.events), new) == (302, ["before", *["old"] * taken_for_new, "after"])


async def test_cancelling_leaves_no_task_behind():
    before = asyncio.all_tasks()
    with Relay() as relay:
        task = asyncio.create_task(Reader(relay.url).until_text("never"))
        while not relay.requests:
            await asyncio.sleep(0.01)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert asyncio.all_tasks() == before


@pytest.mark.parametrize(
    ("spec", "url"),
    [
        ("bluesky", "wss://bsky.network/xrpc/com.atproto.sync.subscribeRepos"),
        ("wss://pds.test", "wss://pds.test/xrpc/com.atproto.sync.subscribeRepos"),
        ("WSS://js.test/subscribe/?cursor=3", "wss://js.test/subscribe?cursor=3"),
        ("posts.jsonl", None),
        ("./bluesky", None),
    ],
)
def test_resolve_source(spec, url):
    assert resolve_source(spec) == url


@pytest.mark.parametrize("spec", ["ws://", "wss://a.test/other", "ws://a.test:x", "ws://a.test?cursor=x"])
def test_a_url_that_is_no_source_is_refused(spec):
    with pytest.raises(Misconfigured):
        resolve_source(spec)


def test_the_cursor_key_holds_no_query_or_password():
    assert cursor_key("wss://me:secret@a.test:8/subscribe?cursor=1") == "wss://a.test:8/subscribe"


def test_jetstream_is_asked_for_plain_posts_and_keeps_the_operators_filters():
    query = dial_url("wss://a.test/subscribe?wantedDids=a&wantedDids=b&compress=true&cursor=1", 9).query
    assert sorted(query.items()) == [
        ("cursor", "9"),
        ("wantedCollections", "app.bsky.actor.profile"),
        ("wantedCollections", "app.bsky.feed.post"),
        ("wantedDids", "a"),
        ("wantedDids", "b"),
    ]
    assert dict(dial_url(f"wss://a.test{PATHS['v2']}", None).query) == {"collections": "app.bsky.feed.post"}
