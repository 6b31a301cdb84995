import json
import time
from datetime import datetime

import libipld
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from streams.atproto.frames import StreamFrame
from streams.atproto.syntax import TID, sha256_of, tid
from streams.events import Account, DeadLetter, Delete, Edit, Post
from streams.times import timestamp
from streams.topics import admit
from tests.servers import (
    account_message,
    blob_ref,
    commit_frame,
    encode,
    op_message,
    post_record,
    recorded_frames,
    relay_frame,
)

READERS = {
    "relay": StreamFrame.read_relay,
    "v1": StreamFrame.read_jetstream_v1,
    "v2": StreamFrame.read_jetstream_v2,
}


def read(message, dialect="relay"):
    frame = StreamFrame(message.encode() if isinstance(message, str) else message, "test", READERS[dialect])
    for event in frame.events:
        admit(event)
    return frame


def kinds(frame):
    return [type(event) for event in frame.events]


@pytest.fixture(scope="module")
def pds_frames(shared):
    return {int(path.name[:2]): read(path.read_bytes()) for path in (shared / "atproto/frames").glob("*.bin")}


def test_each_of_a_real_pdss_frames_gives_its_events(pds_frames, shared):
    expected = {number: [] for number in range(1, 42)}
    expected |= {number: [Post] for number in (*range(9, 26), 30, 32)}
    expected |= {number: [Account] for number in (2, 6, 35, 36, 39, 40)}
    expected |= {26: [Edit, Post], 31: [Post, Post], 33: [Delete]}
    assert {number: kinds(frame) for number, frame in pds_frames.items()} == expected
    index = json.loads((shared / "atproto/frames/index.json").read_text())
    assert [pds_frames[number].cursor for number in range(1, 42)] == [entry.get("seq") for entry in index]
    assert pds_frames[41].error == "FutureCursor"


def test_a_real_pdss_posts_are_read_whole(pds_frames):
    post = {number: frame.events[-1] for number, frame in pds_frames.items() if frame.events}
    media = {number: [each.kind for each in post[number].media] for number in range(9, 27)}
    assert {number: set(found) for number, found in media.items() if found} == {
        **{number: {"image"} for number in (12, 13, 16, 18, 20, 21, 22)},
        **{number: {"video"} for number in (14, 15, 19)},
    }
    assert [number for number in range(9, 27) if post[number].quote] == [17, 18, 19, 20, 21]
    assert [number for number in range(9, 27) if post[number].error] == [24]
    assert post[10].links and post[10].mentions and post[10].tags
    assert post[11].parent == post[11].root == post[9].uri == post[26].uri
    assert post[14].media[0].alt == "three colours" and len(post[14].media[0].subtitles) == 1
    assert len(post[16].attached) == 2 and len(post[16].links) == 1
    assert len(post[22].self_labels) == 1
    assert (post[23].text, post[23].attached) == ("Unknown embed", ("tea?",))
    assert post[25].text == "before\ufffdafter"
    assert post[33].uri == post[32].uri and post[32].rev < post[33].rev
    statuses = [(post[number].active, post[number].status) for number in (35, 36, 39, 40)]
    assert statuses == [(False, "deactivated"), (True, None), (False, "takendown"), (False, "deleted")]
    assert post[31].rev < post[40].rev


def test_the_relay_and_jetstream_agree_on_every_field(shared):
    def posts(messages, dialect):
        events = [event for message in messages for event in read(message, dialect).events]
        return {event.uri: replace(event, seen_at=0) for event in events if isinstance(event, Post)}

    folder = shared / "atproto/relay"
    from_relay = posts(recorded_frames(folder / "frames.bin.zst"), "relay")
    assert len(from_relay) == 17
    assert from_relay == posts((folder / "expected_v1.jsonl").read_bytes().splitlines(), "v1")


def test_trap_5_a_post_whose_block_is_missing_is_not_lost():
    frame = read(commit_frame(7, [("create", "k", post_record("hi"))], tooBig=True, blocks=...))
    assert (kinds(frame), frame.cursor) == ([DeadLetter, Post], 7)
    assert "does not carry the record" in frame.events[1].error


@pytest.mark.parametrize("block", [b"\xa1\x64text\x62\xff\xfe", b"\xa1\x64text", b"\x81" * 5000 + b"\x00"])
def test_trap_6_one_bad_block_spoils_only_its_own_post(block):
    message = commit_frame(7, [("create", "a", block), ("create", "b", post_record("fine"))])
    with pytest.raises((ValueError, RecursionError)):
        libipld.decode_car(libipld.decode_dag_cbor_multi(message)[1]["blocks"])
    letter, bad, good = read(message).events
    assert (letter.payload, letter.key) == (message, bad.uri)
    assert bad.error and (good.text, good.error) == ("fine", None)


def test_a_record_that_does_not_match_its_cid_is_not_judged_under_it():
    message = commit_frame(7, [("create", "k", post_record("kind"))]).replace(b"kind", b"evil")
    _, post = read(message).events
    assert post.text == "" and "does not match" in post.error


def test_posts_that_share_a_record_share_its_one_reading():
    record = post_record("the same words")
    first, second = read(commit_frame(7, [("create", "a", record), ("create", "b", record)])).events
    assert (first.uri[-2:], second.uri[-2:], first.text) == ("/a", "/b", "the same words")
    assert first.text is second.text


def test_unknown_kinds_of_frame_are_skipped():
    assert (read(relay_frame("#new", seq=4)).cursor, read(relay_frame("#new", seq=4)).events) == (4, [])
    assert read(encode({"op": 2}) + encode({})).events == []
    assert read(relay_frame("#info", name="OutdatedCursor")).events == []
    assert read('{"$type":"error","error":"ConsumerTooSlow"}', "v2").error == "ConsumerTooSlow"


@pytest.mark.parametrize("rev", ["9", "", None, 7, "3MPTBYPLUUD2A", "bzzzzzzzzzzzz"])
def test_a_rev_that_would_sort_wrongly_is_replaced_by_the_frames_time(rev):
    frame = read(commit_frame(1, [("create", "k", post_record())], rev=rev, time="2025-01-01T00:00:00Z"))
    assert frame.events[0].rev == tid(1735689600)


def test_revs_keep_their_order_when_our_clock_is_an_hour_behind():
    ahead = time.time() + 3600
    delete = read(commit_frame(1, [("delete", "k", None)], rev=tid(ahead), time=timestamp(ahead))).events[0]
    account = read(account_message("relay", 2, False, "deleted", at=timestamp(ahead + 1))).events[0]
    assert tid(ahead - 1) < delete.rev < account.rev


@pytest.mark.parametrize("dialect", READERS)
def test_an_accounts_rev_is_its_time_but_never_the_far_future(dialect):
    def rev(at):
        return read(account_message(dialect, 5, False, "deleted", at=at), dialect).events[0].rev

    assert rev("2025-01-01T00:00:00.000Z") == tid(1735689600)
    for at in ("2099-01-01T00:00:00Z", "yesterday"):
        assert tid(time.time()) <= rev(at) <= tid(time.time())


@pytest.mark.parametrize("dialect", ["v1", "v2"])
def test_a_lone_surrogate_is_marked_and_the_rest_is_read(dialect):
    message = op_message(dialect, 1, "create", "k", post_record("a\ud83db\0", tags=["\udc00"]))
    (post,) = read(message, dialect).events
    assert (post.text, post.tags, post.error) == ("a\ufffdb\ufffd", ("\ufffd",), None)


@pytest.mark.parametrize(("did", "rkey"), [("nobody", "k"), ("did:plc:a", "a/b"), ("did:plc:a\0", "k")])
def test_a_malformed_name_is_a_dead_letter(did, rkey):
    assert kinds(read(op_message("relay", 1, "create", rkey, post_record(), did))) == [DeadLetter]


@given(
    st.sampled_from(list(READERS)), st.lists(st.tuples(st.integers(0, 900), st.integers(0, 255)), max_size=4)
)
def test_no_damage_to_a_frame_stops_the_reader(dialect, damage):
    message = op_message(dialect, 1, "update", "k", post_record("hello", images=[blob_ref(b"x")]))
    payload = bytearray(message.encode() if isinstance(message, str) else message)
    for index, byte in damage:
        payload[index % len(payload)] = byte
    frame = read(bytes(payload), dialect)
    assert all(isinstance(event, DeadLetter) or TID.fullmatch(event.rev) for event in frame.events)


@given(st.integers(0, 4 * 10**12), st.integers(0, 4 * 10**12))
def test_tids_sort_as_their_times(first_ms, second_ms):
    assert (tid(first_ms / 1000) < tid(second_ms / 1000)) == (first_ms < second_ms)


def test_a_tid_agrees_with_a_real_pdss():
    assert tid(datetime.fromisoformat("2027-01-02T06:40:15.541Z").timestamp())[:8] == "3n6445rr2vc2f"[:8]


def test_sha256_of():
    assert sha256_of(blob_ref(b"")["ref"]["$link"]).startswith("e3b0c44298fc1c14")
    assert [sha256_of(text) for text in ("", "b", "bafkqaaa", "é", "\ud800")] == [None] * 5
