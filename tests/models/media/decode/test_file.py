import io
import json
import tempfile
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from models.media.decode import file, images
from models.media.decode import video as videos
from tests.media import THREAT, card, encoded, lettered, pan, scenery, subtitled, video
from tests.servers import Server

TONE = (np.sin(np.arange(32_000) / 5) * 8000).astype(np.int16)
CLIP = video(pan(0, 30) + pan(1, 30) + pan(2, 30), format="matroska")


def decode(content, **options):
    """What was decoded, with its pictures and its tracks of sound."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "original").write_bytes(content)
        decoded = file.decode(folder / "original", folder, **options)
        pictures = [Image.open(io.BytesIO((folder / name).read_bytes())) for name, _ in decoded.frames]
        return decoded, pictures, list(np.load(folder / decoded.sound).values()) if decoded.sound else []


def alike(one, other):
    return one.size == other.size and np.abs(np.asarray(one, int) - np.asarray(other)).mean() < 6


def test_every_sample_decodes_with_its_displayed_size(shared):
    rows = map(json.loads, (shared / "media/manifest.jsonl").read_text().splitlines())
    for row in (row for row in rows if row["kind"] != "photo"):
        decoded, pictures, sounds = decode((shared / "media" / row["file"]).read_bytes())
        assert (decoded.width, decoded.height, decoded.error) == (row["width"], row["height"], None), row
        assert pictures[0].width / pictures[0].height == pytest.approx(row["width"] / row["height"], 0.01)
        assert decoded.moving == (row["frames"] > 1)
        assert sounds or not row.get("has_speech")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(scenery(0), "JPEG", exif=exif)
    decoded, [picture], _ = decode(content)
    assert alike(picture, ImageOps.exif_transpose(Image.open(io.BytesIO(content))))
    assert (decoded.width, decoded.height) == ((320, 180) if orientation < 5 else (180, 320))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_the_display_matrix_is_applied(degrees, mirrored):
    content = video([scenery(0)] * 2, prepare=lambda stream: stream.set_display_rotation(degrees, mirrored))
    decoded, [picture], _ = decode(content)
    turned = scenery(0).rotate(degrees, expand=True)
    assert alike(picture, ImageOps.mirror(turned) if mirrored else turned)
    assert (decoded.width, decoded.height) == turned.size


def test_wide_pixels_are_stretched():
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    _, [picture], _ = decode(video([scenery(0)] * 2, prepare=prepare))
    assert alike(picture, scenery(0).resize((640, 180)))


def test_cmyk_and_16_bits_keep_their_shades():
    assert alike(decode(encoded(scenery(0).convert("CMYK"), "JPEG"))[1][0], scenery(0))
    grey = scenery(0).convert("L")
    assert alike(
        decode(encoded(Image.fromarray(np.asarray(grey, np.uint16) * 257)))[1][0], grey.convert("RGB")
    )


@pytest.mark.parametrize("ink", ["black", "white", "grey"])
def test_letters_on_a_transparent_ground_show(ink):
    ground = Image.new("RGBA", (320, 180), ink)
    ground.putalpha(0)
    _, [picture], _ = decode(encoded(lettered(ground, THREAT, fill=ink, outline=ink)))
    assert np.ptp(picture.convert("L").getextrema()) > 100


def test_a_tall_screenshot_keeps_its_width():
    assert decode(encoded(Image.new("RGB", (800, 9000))))[1][0].size == (800, 9000)


def test_a_large_jpeg_is_decoded_at_half_its_size():
    decoded, [picture], _ = decode(encoded(scenery(0, (3200, 2400)), "JPEG"))
    assert (decoded.width, decoded.height) == (3200, 2400) and alike(picture, scenery(0, (1600, 1200)))


def animation(pictures):
    return encoded(pictures[0], "GIF", save_all=True, append_images=pictures[1:], duration=20)


def test_an_animation_with_too_many_frames_is_refused_before_any_is_decoded():
    decoded, pictures, _ = decode(animation([Image.new("L", (1, 1), shade) for shade in (0, 255)] * 2501))
    assert "5000 frames" in decoded.error and not pictures


def test_decoding_stops_at_the_first_shot_over_the_limit():
    noise = np.random.default_rng(0).integers(0, 256, (1500, 8, 8), np.uint8)
    decoded, pictures, _ = decode(animation(list(map(Image.fromarray, noise))))
    assert "1000 distinct shots" in decoded.error and len(pictures) == file.FRAMES_OF_REFUSED
    assert decoded.duration_s < 1100 * 0.02


def test_a_gif_that_is_cut_off_anywhere_keeps_its_first_frame():
    content = animation([Image.new("L", (8, 8), shade) for shade in (200, 0, 100, 0)])
    for length in range(len(content) // 2, len(content)):
        assert decode(content[:length])[1][0].getpixel((0, 0)) == (200, 200, 200), length


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "AVIF"])
def test_an_animation_is_a_video(format):
    first, *rest = [scenery(0), card(THREAT), scenery(0)]
    decoded, pictures, _ = decode(
        encoded(first, format, save_all=True, append_images=rest, duration=[500, 20, 480])
    )
    assert decoded.moving and decoded.duration_s == 1
    assert decoded.frames[1][1] == 0.5 and alike(pictures[1], card(THREAT))


def test_a_video_posing_as_a_still_is_played():
    content = bytearray(encoded(scenery(0), "AVIF", save_all=True, append_images=[card(THREAT)]))
    content[8:12] = b"avif"
    assert any(alike(picture, card(THREAT)) for picture in decode(content)[1])


def test_times_follow_a_variable_frame_rate():
    decoded, _, _ = decode(
        video([scenery(0), card(THREAT), scenery(1)], times=[0, 7, 7.04], format="matroska")
    )
    assert [at_s for _, at_s in decoded.frames] == [0, 7, 7.04]


def test_a_long_video_is_decoded_by_several_threads_to_its_last_frame():
    content = video([*[scenery(0)] * 9, card(THREAT)], times=range(0, 100, 10), format="matroska")
    decoded, pictures, _ = decode(content)
    assert decoded.duration_s > videos.LONG_S and not decoded.error and alike(pictures[-1], card(THREAT))
    start = content.index(b"x264") + 1500
    assert "damaged" in decode(content[:start] + bytes(200) + content[start + 200 :])[0].error


def test_every_track_is_looked_at():
    _, pictures, _ = decode(video([scenery(0)] * 9, [scenery(0)] * 4 + [card(THREAT)] + [scenery(0)] * 4))
    assert len(pictures) == 2 and alike(pictures[1], card(THREAT))


@pytest.mark.parametrize("sound", [[TONE], [TONE, -TONE], [TONE * 0, TONE]], ids=["mono", "opposed", "right"])
def test_sound_is_kept(sound):
    _, _, [track] = decode(video([scenery(0)] * 50, sound=sound))
    assert len(track) == pytest.approx(len(TONE), abs=4000) and track.max() > 3000


@pytest.mark.parametrize(
    ("codec", "format", "cue"),
    [
        ("subrip", "matroska", b"go <b>away</b>"),
        ("webvtt", "matroska", b"go <b>away</b>"),
        ("ass", "matroska", b"0,0,Default,,0,0,0,,go {\\b1}away"),
        ("mov_text", "mp4", b"\0\7go away"),
    ],
)
def test_a_subtitle_track_is_read_with_its_times(codec, format, cue):
    decoded, _, _ = decode(subtitled(CLIP, codec, [(1.5, cue)], format))
    assert (decoded.subtitles, decoded.error) == ({1: [(1.5, "go away")]}, None)


WVTT = subtitled(CLIP, "mov_text", [(1, b"\0\0\0\x12vttc\0\0\0\x0apaylhi")], "mp4")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (subtitled(CLIP, "dvd_subtitle", [(1, b"a picture of words")]), "made of pictures"),
        (subtitled(CLIP, "ttml", [(1, b"words")], "mp4"), "unsupported"),
        (WVTT.replace(b"tx3g", b"wvtt").replace(b"sbtl", b"text"), "unsupported"),
        (subtitled(CLIP, "subrip", [(1, b"\xff not UTF-8")]), "damaged at 1.0 s"),
        (subtitled(CLIP, "subrip", [(at / 10, b"word " * 1000) for at in range(11)]), "over the limit"),
    ],
    ids=["bitmap", "ttml", "wvtt", "damaged", "long"],
)
def test_a_subtitle_track_that_cannot_be_read_is_an_error_and_the_frames_are_kept(content, cause):
    decoded, pictures, _ = decode(content)
    assert "subtitle" in decoded.error and cause in decoded.error and len(pictures) >= 3


@pytest.mark.parametrize(
    ("codecs", "readable"),
    [([b"sowt", b"apac"], True), ([b"apac"], False), ([b"sowt", b"what"], False)],
    ids=["beside an ordinary track", "alone", "another unknown codec"],
)
def test_spatial_audio_is_passed_over_only_beside_an_ordinary_track(codecs, readable):
    with av.open(movie := io.BytesIO(), "w", "mov") as container:
        footage = container.add_stream("mjpeg", 1, width=320, height=180, pix_fmt="yuvj420p")
        voices = [container.add_stream("pcm_s16le", 16_000, layout="mono") for _ in codecs]
        container.mux(footage.encode(av.VideoFrame.from_image(scenery(0))) + footage.encode())
        for voice in voices:
            frame = av.AudioFrame.from_ndarray(TONE[None], "s16", "mono")
            frame.sample_rate, frame.pts = 16_000, 0
            container.mux(voice.encode(frame) + voice.encode())
    start, *rest = movie.getvalue().split(b"sowt")
    decoded, pictures, sounds = decode(start + b"".join(map(bytes.__add__, codecs, rest)))
    assert pictures and len(sounds) == codecs.count(b"sowt")
    assert decoded.error == (None if readable else "a track is in an unsupported codec")


def test_metadata_that_is_not_utf_8_does_no_harm():
    assert b"Lavf" in CLIP and decode(CLIP.replace(b"Lavf", b"\xff\xfe\xfd\xfc"))[0].error is None


def test_silence_is_not_kept():
    assert decode(video([scenery(0)] * 50, sound=[TONE * 0]))[2] == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"<svg></svg>", "not an image or video"), (video(sound=[TONE]), "no picture")],
    ids=["empty", "other", "sound"],
)
def test_what_cannot_be_shown_names_its_cause(content, cause):
    decoded, pictures, _ = decode(content)
    assert cause in decoded.error and not pictures


@pytest.mark.parametrize(
    "content",
    [CLIP, video(pan(0, 30) + pan(1, 30) + pan(2, 30)), encoded(scenery(0)), encoded(scenery(0), "JPEG")],
    ids=["matroska", "mp4", "png", "jpeg"],
)
def test_a_cut_off_file_keeps_its_readable_part(content):
    decoded, pictures, _ = decode(content[: len(content) * 6 // 10])
    assert "cut off" in decoded.error
    top = (0, 0, 320, 40)
    assert alike(pictures[0].crop(top), decode(content)[1][0].crop(top))


@settings(max_examples=60)
@given(
    st.sampled_from([CLIP, *(encoded(scenery(0), format) for format in images.FORMATS if format != "HEIF")]),
    st.data(),
)
def test_damage_gives_pictures_or_a_cause(content, data):
    damaged = bytearray(content)
    for _ in range(3):
        damaged[data.draw(st.integers(0, min(len(content) - 1, 3000)))] = data.draw(st.integers(0, 255))
    decoded, pictures, _ = decode(damaged)
    assert pictures or decoded.error


def test_a_playlist_opens_no_file_and_no_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private.mkv").write_bytes(CLIP)
    requests = []

    async def handle(request):
        requests.append(request)

    with Server(handle) as server:
        hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{server.url}/a.ts\n#EXT-X-ENDLIST\n"
        for name, text in {"a.m3u8": hls, "a.ffconcat": "ffconcat version 1.0\nfile private.mkv\n"}.items():
            (tmp_path / name).write_text(text)
            decoded = file.decode(tmp_path / name, tmp_path)
            assert "not an image or video" in decoded.error and not decoded.frames
    assert not requests


def test_limits(monkeypatch):
    assert "15 minutes" in decode(video([scenery(0)] * 2, times=[0, 1000], format="matroska"))[0].error
    assert "8 tracks" in decode(video(*[[scenery(0)]] * 9))[0].error
    monkeypatch.setattr(images, "MAX_IMAGE_PIXELS", 1000)
    monkeypatch.setattr(videos, "MAX_VIDEO_PIXELS", 1000)
    for content in (CLIP, encoded(scenery(0))):
        assert "320x180 pixels is over the limit" in decode(content)[0].error


def test_running_out_of_time_keeps_what_was_read():
    decoded, pictures, _ = decode(CLIP, limit_s=0)
    assert "out of time" in decoded.error and pictures and not decoded.repeatable
