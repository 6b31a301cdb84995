"""The decode, retry and caption pools together, with a stand-in for the models that read."""

import dataclasses
import os
import threading
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from models.exact.matcher import ExactMatcher
from models.media.decode.result import MissingBlob
from models.media.decode.sandbox import Decoder
from models.policy import ExactRules, LabelPolicy, Policy
from streams.atproto.client import NetworkClient
from streams.errors import Unavailable
from streams.events import CardRecord, Evidence, Media
from streams.storage.blobs import derived_folder
from tests.media import THREAT, card, encoded, pan, scenery, subtitled, video
from tests.servers import AUTHOR, Pds, blob_ref, record_cid
from tests.support import make_post, make_resources
from workers.pools import decode
from workers.pools.caption import MAX_RETURNS, CaptionStage
from workers.pools.decode import DecodeStage
from workers.pools.retry import RetryStage

PICTURE = encoded(scenery(0))


class Reader:
    def __init__(self):
        self.batches, self.caption = [], "A picture."
        self.setup = "first"

    def read(self, batch, load, if_suspected):
        for key in (frame.key for media in batch for frame in media.frames):
            if load(key) is None:
                raise MissingBlob(key)
        self.batches += [batch] if batch else []
        read = {"caption": self.caption, "error": None if self.caption else "refused", "models": {"ocr": "x"}}
        words = (Evidence(kind="ocr", text="seen"),)
        done = [Media(kind=media.kind, frames=media.frames[:1], words=words, **read) for media in batch]
        for index in if_suspected:
            done[index] = replace(done[index], caption=None, caption_skipped=True)
        return done

    def add_captions(self, readings, load):
        return [replace(each, caption=self.caption, caption_skipped=False) for each in readings]


class Pools:
    def __init__(self, stack, pds, decoder, state):
        self.stack, self.pds, self.reader = stack, pds, Reader()
        self.resources = make_resources(state=state, profile="cpu", plc_url=pds.url, allow_loopback=True)
        self.now = self.resources.snapshot()
        self.decoder = SimpleNamespace(
            decode=decoder.decode, close=lambda: None
        )  # All tests share its child.
        self.start()

    def start(self):
        resources = self.resources
        self.by_topic = {"frames": CaptionStage(lambda now: self.reader, resources.blobs, 4)}
        for topic, kind in {"media": DecodeStage, "retry": RetryStage}.items():
            fetcher, scratch = NetworkClient(self.pds.url, True), resources.settings.state / "scratch"
            stage = kind(self.decoder, fetcher, resources.database, resources.blobs, scratch)
            self.by_topic[topic] = self.stack.enter_context(closing(stage))

    def step(self, topic, *posts):
        return [(to.name, post) for to, post in self.by_topic[topic](posts, self.now)]

    def finish(self, post, topic="media"):
        """The topics that the post passes through, never waiting, and its media at the end."""
        route = []
        while topic != "posts":
            [(topic, post)] = self.step(topic, replace(post, retry_at=0))
            route.append(topic)
        return route, post.media

    def served(self, content):
        return self.pds.add_blob(content)["ref"]["$link"]

    def fetches(self):
        return sum("getBlob" in url.path for url in self.pds.requests)


@pytest.fixture(scope="module")
def decoder():
    with closing(Decoder()) as decoder:
        yield decoder


@pytest.fixture
def pools(tmp_path, decoder):
    with ExitStack() as stack:
        yield Pools(stack, stack.enter_context(Pds()), decoder, tmp_path)


def post_of(*media):
    return make_post(did=AUTHOR, media=media)


def image(cid, **fields):
    return Media(kind="image", cid=cid, **fields)


def test_a_video_is_fetched_decoded_and_read(pools):
    cid = pools.served(video([*pan(0, 10), card(THREAT), *pan(0, 10)]))
    [(topic, post)] = pools.step("media", post_of(image(cid, alt="alt")))
    assert topic == "frames" and 0.4 in [frame.at_s for frame in post.media[0].frames]
    _, [media] = pools.finish(post, topic)
    assert (media.kind, media.width, media.height, media.duration_s) == ("video", 320, 180, 0.84)
    assert (media.cid, media.alt, media.caption, media.error) == (cid, "alt", "A picture.", None)
    assert media.frames[0].key.startswith(derived_folder(media.sha256))


def test_a_subtitle_track_gives_timed_words(pools):
    cues = [(0.5, b"I know"), (1, b"where you live."), (1.5, b"Bye.")]
    _, [media] = pools.finish(post_of(image(pools.served(subtitled(video(pan(0, 50)), "subrip", cues)))))
    spoken = [(words.at_s, words.text) for words in media.words if words.kind == "speech"]
    assert spoken == [(0.5, "I know where you live."), (1.5, "Bye.")] and not media.error


@pytest.mark.parametrize("entry", ["decoded-*", "read-*"])
@pytest.mark.parametrize(
    "damage",
    [lambda _: b"\xc1", lambda whole: whole[:-9], lambda whole: whole[:-30] + bytes(4) + whole[-26:]],
    ids=["garbage", "truncated", "zeroed"],
)
def test_a_corrupt_cache_entry_is_read_afresh(pools, entry, damage):
    post = post_of(image(pools.served(PICTURE)))
    first = pools.finish(post)
    [file] = pools.resources.settings.state.glob(f"blobs/media/*/{entry}")
    whole = file.read_bytes()
    file.write_bytes(damage(whole))
    assert pools.finish(post) == first and file.read_bytes() == whole


def test_seen_bytes_are_not_fetched_again_and_nothing_of_the_first_post_comes_with_them(pools):
    subtitles = pools.served(b"WEBVTT\n\n00:02.000 --> 00:03.000\nhello")
    pools.resources.blobs.put("originals/a/0", PICTURE)
    first = Media(kind="image", stored="originals/a/0", alt="mine", subtitles=(subtitles, pools.served(b"?")))
    _, [media] = pools.finish(post_of(first))
    assert [(words.kind, words.text) for words in media.words] == [("ocr", "seen"), ("speech", "hello")]
    assert media.error == "subtitles: not a WebVTT file"
    assert pools.finish(post_of(media)) == (["frames", "posts"], (media,))

    pools.start()
    fetches, cid = pools.fetches(), pools.served(PICTURE)
    route, [again] = pools.finish(post_of(image(cid)))
    assert route == ["frames", "posts"] and pools.fetches() == fetches and len(pools.reader.batches) == 1
    assert again == replace(
        media, cid=cid, stored=None, alt="", subtitles=(), words=media.words[:1], error=None
    )


def test_a_new_policy_reads_again_without_fetching(pools):
    post = post_of(image(pools.served(PICTURE)))
    pools.finish(post)
    pools.now = dataclasses.replace(pools.now, policy=Policy({"snake": LabelPolicy("A snake.")}, {}))
    pools.start()
    assert pools.finish(post)[0] == ["frames", "posts"]
    assert pools.fetches() == 1 and len(pools.reader.batches) == 2


def test_a_batch_is_read_at_once_and_its_duplicates_once(pools):
    one, other = image(pools.served(PICTURE)), image(pools.served(encoded(scenery(1))))
    decoded = pools.step("media", post_of(one, other), post_of(one), post_of(other))
    done = pools.step("frames", *(post for _, post in decoded))
    assert [len(batch) for batch in pools.reader.batches] == [2]
    assert all(media.caption for _, post in done for media in post.media)


def test_every_core_decodes_a_file_and_duplicates_are_decoded_once(pools, decoder, monkeypatch):
    together, paths = threading.Barrier(3, timeout=60), []

    def meet(path, folder):
        paths.append(path)
        together.wait()
        return decoder.decode(path, folder)

    monkeypatch.setattr(decode, "cores", lambda: 3)
    pools.decoder.decode = meet
    pools.start()
    posts = [post_of(image(pools.served(encoded(scenery(seed))))) for seed in (0, 0, 1, 2)]
    assert [topic for topic, _ in pools.step("media", *posts)] == ["frames"] * 4 and len(paths) == 3


def test_bad_media_names_its_cause_and_spares_its_neighbours(pools, monkeypatch):
    monkeypatch.setattr(decode, "MAX_MEDIA_BYTES", len(PICTURE))
    pools.resources.blobs.put("originals/large/0", PICTURE + b"!")
    forged = pools.served(b"promised")
    pools.pds.blobs[forged] = b"delivered"
    causes = {
        "not an image": image(pools.served(b"text")),
        "match their CID": image(forged),
        "could not be fetched": image(pools.served(PICTURE + b"!")),
        "larger than": Media(kind="image", stored="originals/large/0"),
        "no longer": Media(kind="image", stored="originals/gone/0"),
        "from ingest": Media(kind="image", error="from ingest"),
    }
    route, [good, *bad] = pools.finish(post_of(image(pools.served(PICTURE)), *causes.values()))
    assert route == ["frames", "posts"] and good.caption and not good.error
    assert all(cause in media.error for cause, media in zip(causes, bad, strict=True))


def test_a_late_blob_waits_aside_until_it_is_due(pools):
    late = post_of(image(blob_ref(PICTURE)["ref"]["$link"]))
    [(topic, waiting), (other, _)] = pools.step(
        "media", late, post_of(image(pools.served(encoded(scenery(1)))))
    )
    assert (topic, waiting.retries, other) == ("retry", 1, "frames") and waiting.retry_at > waiting.seen_at
    pools.served(PICTURE)
    early = replace(waiting, retry_at=time.time() + 3600)
    assert pools.step("retry", early) == [("retry", early)]
    assert pools.finish(waiting, "retry")[1][0].caption


def test_a_blob_that_never_comes_is_given_up_and_not_remembered(pools):
    post = post_of(image(blob_ref(PICTURE)["ref"]["$link"]))
    route, [media] = pools.finish(post)
    assert route == ["retry"] * decode.MAX_RETRIES + ["posts"] and "does not have it" in media.error
    pools.served(PICTURE)
    assert pools.finish(post)[1][0].error is None


def test_with_flagged_captions_only_a_later_attempt_or_a_broken_post_is_captioned(pools):
    pools.by_topic["frames"] = CaptionStage(lambda _: pools.reader, pools.resources.blobs, 4, False)
    post = post_of(image(pools.served(PICTURE)))
    for _ in range(2):
        _, [plain] = pools.finish(post)
        assert plain.caption_skipped and not plain.caption and plain.words and len(pools.reader.batches) == 1
    _, [again] = pools.finish(replace(post, media=(plain,), attempt=1))
    assert again.caption and not again.caption_skipped and pools.fetches() == 1
    assert again.words == plain.words and len(pools.reader.batches) == 1
    assert pools.finish(replace(post_of(image(pools.served(encoded(scenery(1))))), error="broken"))[1][
        0
    ].caption


def test_a_listed_picture_is_matched_and_kept_though_the_reader_drops_its_frame(pools):
    post = post_of(image(pools.served(video([scenery(seed) for seed in range(3)]))))
    _, [media] = pools.finish(post)
    [_, last] = media.skipped_frames
    policy = replace(pools.now.policy, exact={"rude": ExactRules(pictures={last.pdq[0]: "known.png"})})
    assert ExactMatcher(policy).match(replace(post, media=(media,))).ruling.verdict == "violation"
    pools.now = dataclasses.replace(pools.now, policy=policy)
    assert [frame.at_s for frame in pools.finish(post)[1][0].frames] == [0, last.at_s]


def test_a_refused_caption_is_not_remembered(pools):
    post, pools.reader.caption = post_of(image(pools.served(PICTURE))), None
    assert pools.finish(post)[1][0].error == "refused"
    pools.reader.caption = "At last."
    assert pools.finish(post)[1][0].error is None


def test_expired_frames_are_decoded_again_but_not_for_ever(pools):
    posts = post_of(image(pools.served(PICTURE))), post_of(image(pools.served(encoded(scenery(1)))))
    [(_, unlucky), (_, lucky)] = pools.step("media", *posts)
    pools.resources.blobs.store.delete(unlucky.media[0].frames[0].key)
    routes = pools.step("frames", unlucky, lucky, replace(unlucky, retries=MAX_RETURNS))
    assert [topic for topic, _ in routes] == ["media", "posts", "posts"]
    assert not routes[1][1].errors() and "expiring" in routes[2][1].media[0].error
    route, [media] = pools.finish(routes[0][1])
    assert route == ["frames", "posts"] and media.caption


def test_an_outage_of_the_store_is_no_fault_of_the_media(pools, monkeypatch):
    def away(*_):
        raise Unavailable("blob store")

    monkeypatch.setattr(pools.resources.blobs, "put", away)
    with pytest.raises(Unavailable):
        pools.step("media", post_of(image(pools.served(PICTURE))))
    assert not list((pools.resources.settings.state / "scratch").iterdir())


def test_what_a_killed_process_left_is_removed(pools):
    old, new = (pools.resources.settings.state / "scratch" / name for name in ("old", "new"))
    old.mkdir(), new.mkdir()
    os.utime(old, (0, 0))
    pools.by_topic["media"].maintain()
    assert new.exists() and not old.exists()


def card_post(uri, document):
    return make_post(did=AUTHOR, card_records=(CardRecord(uri=uri, cid=record_cid(document)),))


def test_a_link_cards_record_and_cover_are_read_from_their_own_pds_once_it_is_back(pools):
    uri = "at://did:plc:blogger/site.standard.document/1"
    with Pds() as other:
        other.records[uri] = {"title": THREAT, "coverImage": other.add_blob(PICTURE)}
        pools.pds.homes["did:plc:blogger"], other.gone["did:plc:blogger"] = other.url, "InternalServerError"
        [(topic, post)] = pools.step("media", card_post(uri, other.records[uri]))
        assert topic == "retry"
        other.gone.clear()
        [(topic, post)] = pools.step("retry", replace(post, retry_at=0))
    [(topic, post)] = pools.step(topic, post)
    assert (topic, post.attached, post.errors()) == ("posts", (THREAT,), [])
    assert [(media.did, media.caption) for media in post.media] == [("did:plc:blogger", "A picture.")]


def test_a_link_card_whose_record_was_replaced_stays_unread(pools):
    uri = f"at://{AUTHOR}/site.standard.document/1"
    pools.pds.records[uri] = {"title": "Kind"}
    [(topic, post)] = pools.step("media", card_post(uri, {"title": THREAT}))
    assert (topic, post.attached) == ("posts", ())
    assert "does not have that version" in post.errors()[0].text
