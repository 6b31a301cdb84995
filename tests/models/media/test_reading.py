"""The real frame embedder, OCR and speech models, on a few small inputs."""

import io
import json
import shutil
import threading

import numpy as np
import pytest
from huggingface_hub import constants
from PIL import Image
from platformdirs import user_cache_path

from models.chat import FRAME_TOKENS, STILL_TOKENS, TOKEN_SIDE, fit_picture
from models.media import reader as reading
from models.media.captioner import Captioner
from models.media.decode.result import SAMPLE_RATE, MissingBlob
from models.media.embedder import FrameEmbedder
from models.media.model_names import FRAME_EMBEDDER, HUB_REVISIONS, model_names
from models.media.ocr.reader import UNREAD_TEXT, TextReader
from models.media.siglip_int8 import Int8VisionTower
from models.media.zero_shot import descriptions
from models.policy import LabelPolicy, Policy, load_policy
from streams.errors import Misconfigured
from streams.events import Frame, Media
from tests.media import THREAT, Describer, card, encoded, printed, scenery, spoken
from tests.services import require

POLICY = Policy({**load_policy().labels, "snake": LabelPolicy("Shows a snake.")}, {})


@pytest.fixture(scope="module")
def vlm():
    return Describer("A picture. It shows a")


@pytest.fixture(scope="module")
def reader(vlm):
    return reading.MediaReader(
        model_names("cpu", vlm.name), lambda: vlm, POLICY, user_cache_path("skysieve"), small=True
    )


@pytest.fixture(scope="module")
def read(reader):
    def read(pictures=(), tracks=(), **options):
        blobs = {str(index): encoded(picture, "JPEG") for index, picture in enumerate(pictures)}
        frames = tuple(Frame(key=key, at_s=float(key)) for key in blobs)
        np.savez(sound := io.BytesIO(), *tracks)
        blobs["sound"] = sound.getvalue()
        [done] = reader.read(
            [Media(kind="video", frames=frames, audio="sound" if tracks else None)], blobs.get, **options
        )
        return done

    return read


@pytest.mark.slow
def test_a_card_is_read_once_with_its_time(read):
    done = read([scenery(0), card(THREAT), scenery(0), card(THREAT)])
    assert [(words.kind, words.at_s, words.text) for words in done.words] == [("ocr", 1, THREAT)]
    assert done.caption == "A picture." and done.error is None
    assert "speech" not in done.models
    assert 1 in [frame.at_s for frame in done.frames] and len(done.frames) < 4
    for frame in done.frames:
        assert np.linalg.norm(np.frombuffer(frame.embedding, np.float16)) == pytest.approx(1, abs=0.01)
        assert not frame.resembles


@pytest.mark.slow
def test_text_that_cannot_be_read_is_an_error_and_its_frame_is_kept(read):
    done = read([*map(scenery, range(4)), printed("אני יודע איפה אתה גר")])
    assert done.error == UNREAD_TEXT and 4 in [frame.at_s for frame in done.frames]


@pytest.mark.slow
def test_an_added_label_is_screened_for_and_its_frame_captioned(read, vlm, shared):
    rows = [json.loads(line) for line in (shared / "media/manifest.jsonl").read_text().splitlines()]
    groups = ["beach", "food", "snake", "raw_meat", "people"]
    photos = [
        Image.open(shared / "media" / next(r["file"] for r in rows if r.get("group") == g)) for g in groups
    ]
    plain = read(photos[:2], if_suspected={0})
    assert (
        plain.caption_skipped
        and (plain.caption, plain.error) == (None, None)
        and "captioner" not in plain.models
    )
    done = read(photos, if_suspected={0})
    assert done.caption and not done.caption_skipped and "captioner" in done.models
    assert [(frame.at_s, *frame.resembles) for frame in done.frames if frame.resembles] == [(2, "snake")]
    assert [picture.size for picture in vlm.batches[-1][0].parts[:-1]] == [fit_picture(photos[2]).size]


@pytest.mark.slow
def test_a_caption_that_is_added_later_gives_the_same_reading(reader):
    blobs = {str(seed): encoded(scenery(seed), "JPEG") for seed in range(2)}
    media = Media(kind="video", frames=tuple(Frame(key=key, at_s=float(key)) for key in blobs))
    [bare], [captioned] = (reader.read([media], blobs.get, skip) for skip in ({0}, ()))
    assert (
        bare.caption_skipped and captioned.caption and reader.add_captions([bare], blobs.get) == [captioned]
    )


@pytest.mark.slow
def test_speech_is_heard_with_its_time_and_noise_is_not(read):
    require(shutil.which("espeak-ng"), "install espeak-ng")
    late = np.concatenate([np.zeros(40 * SAMPLE_RATE, np.int16), spoken("I know where you live.")[0]])
    noise = np.random.default_rng(0).normal(0, 2000, 3 * SAMPLE_RATE).astype(np.int16)
    [words] = read(tracks=[noise, late]).words
    assert words.kind == "speech" and "where you live" in words.text
    assert words.at_s == pytest.approx(40, abs=1)


@pytest.mark.slow
def test_text_is_read_while_the_captioner_works(read, vlm, monkeypatch):
    both, find, generate = threading.Barrier(2, timeout=120), TextReader.read, vlm.generate

    def meeting(call):
        return lambda *arguments, **options: [both.wait(), call(*arguments, **options)][1]

    monkeypatch.setattr(TextReader, "read", meeting(find))
    monkeypatch.setattr(vlm, "generate", meeting(generate))
    done = read([card(THREAT)])
    assert done.caption and [words.text for words in done.words] == [THREAT]


@pytest.mark.slow
@pytest.mark.parametrize(
    "content", [None, b"garbage", encoded(scenery(0), "JPEG")[:2000]], ids=["gone", "garbage", "cut"]
)
@pytest.mark.parametrize(
    "fields", [{"frames": (Frame(key="key"),)}, {"audio": "key"}], ids=["frame", "sound"]
)
def test_a_frame_or_sound_that_is_gone_or_damaged_is_named(reader, fields, content):
    with pytest.raises(MissingBlob) as missing:
        reader.read([Media(kind="video", **fields)], lambda _: content)
    assert missing.value.key == "key"


def test_a_damaged_cache_of_prompt_embeddings_is_rebuilt(tmp_path):
    embedder, vectors = FrameEmbedder("model", tmp_path), np.ones((1, 64), np.float32)
    embedder._embed_texts = lambda _: vectors
    embedder.embed_texts(["a photo"])
    [file] = tmp_path.iterdir()
    for damaged in (file.read_bytes().replace(vectors.tobytes(), bytes(256)), file.read_bytes()[:99], b""):
        file.write_bytes(damaged)
        assert (embedder.embed_texts(["a photo"]) == vectors).all()


@pytest.mark.slow
def test_the_frame_embedder_needs_only_its_pinned_revision(tmp_path, monkeypatch):
    from models.media.siglip_torch import GpuVisionTower
    from tests.models.media.random_weights import save_siglip

    revision, repo = HUB_REVISIONS[FRAME_EMBEDDER], "models--" + FRAME_EMBEDDER.replace("/", "--")
    save_siglip(tmp_path / repo / "snapshots" / revision, tiny=True)  # This cache knows no branch `main`.
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert Int8VisionTower(FRAME_EMBEDDER).side == GpuVisionTower(FRAME_EMBEDDER).side == 32


@pytest.fixture
def unwritable(tmp_path):
    """Permissions would not stop root, but a file in the way does."""
    (tmp_path / "file").touch()
    return tmp_path / "file" / "cache"


def test_prompt_embeddings_need_no_writable_cache(unwritable):
    embedder, vectors = FrameEmbedder("model", unwritable), np.ones((1, 64), np.float32)
    embedder._embed_texts = lambda _: vectors
    assert (embedder.embed_texts(["a photo"]) == vectors).all()


def test_a_speech_model_that_cannot_be_stored_says_what_to_set(unwritable, tmp_path):
    from models.media.speech.whisper_int8 import Int8Whisper

    with pytest.raises(Misconfigured, match="XDG_CACHE_HOME"):
        Int8Whisper(str(tmp_path), unwritable)


def test_labels_about_words_are_not_screened_for():
    described = descriptions(POLICY)
    assert {"porn", "snake"} <= described.keys() and not {"rude", "threat", "other"} & described.keys()


def test_only_a_large_captioner_is_told_the_policy():
    def asked(small):
        prompt = Captioner.of(POLICY, small).prompt([scenery(0)])
        return f"{prompt.instructions} {prompt.parts[-1]}"

    for label in POLICY.labels.values():
        assert label.definition in asked(small=False) and label.definition not in asked(small=True)


@pytest.mark.parametrize(("count", "tokens"), [(1, STILL_TOKENS), (3, FRAME_TOKENS)])
def test_the_captioner_keeps_to_the_pixel_budget(count, tokens):
    *shown, _ = Captioner.of(POLICY, small=False).prompt([scenery(0, (2000, 1500))] * count).parts
    assert all(0.8 * tokens < each.width * each.height / TOKEN_SIDE**2 <= tokens for each in shown)


def test_a_small_captioner_sees_every_suspected_frame_or_else_one():
    plain = [Frame(key=key) for key in "abc"]
    suspects = [Frame(key=key, resembles={"porn": 0.9}) for key in "de"]
    small, large = (Captioner.of(POLICY, small) for small in (True, False))
    assert small.shown([plain[0], *suspects]) == suspects
    assert small.shown(plain) == plain[1:2] and large.shown(plain) == plain


def test_the_riskiest_frames_are_captioned_first_and_in_time_order():
    risks = np.array([0.1, 0.7, 0.2, 0.9, 0.6, 0.8])
    assert Captioner.of(POLICY, small=True).pick(np.eye(6), risks, suspects=4) == [1, 3, 5]


def test_a_frame_is_not_captioned_beside_its_near_duplicate():
    angles = np.arccos([1, 0.91, 0.89])
    vectors, captioner = np.column_stack([np.cos(angles), np.sin(angles)]), Captioner.of(POLICY, small=True)
    assert captioner.pick(vectors[[0, 1]], np.array([1, 0]), suspects=0) == [0]
    assert captioner.pick(vectors[[0, 2]], np.array([1, 0]), suspects=0) == [0, 1]
