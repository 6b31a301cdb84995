"""Three seconds of Bluesky as a folder of files: 135 posts, with 27 pictures and three clips of 30 s.

Pictures are 1,000 to 4,000 px long, and two in five are memes or screenshots. The clips are the same 720p
footage with speech, with music and with silence.
"""

import io
import itertools
import json
import random
import textwrap
from fractions import Fraction

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from benchmarks.sounds import music, natural_speech
from models.media.decode.result import SAMPLE_RATE
from streams.sources.files import read_files
from tests.media import THREAT, card, lettered, video

SECONDS = 3
POSTS, PICTURES = 45 * SECONDS, 9 * SECONDS
CLIP_S, FPS = 30, 30
SHOTS = ("dog.mp4", "coffee.mp4", "cockatoo_yuv444.mp4")
NARRATION = (
    "Good morning everyone, and welcome back to the garden. Today we are taking the dog for a long walk by"
    " the river, and then I will show you how I make my coffee. The trick is to pour the water slowly, in"
    " small circles, and to wait about half a minute before you add the rest. My neighbour has a cockatoo"
    " that likes to watch. He has learned to whistle whenever the kettle boils, which confuses all of us."
    " Let me know in the replies what you would like to see next week."
)


def write_traffic(data, folder):
    """Write `traffic.jsonl`, and `warm-up.jsonl`, whose few posts make every model load."""
    folder.mkdir(parents=True, exist_ok=True)
    texts = [row.text for row in read_files(data / "text/dev/bluesky_firehose.jsonl.gz")]
    plain = (text for text in texts[POSTS:] if text.isascii() and 60 < len(text) < 200)
    chance, files = random.Random(0), []
    for number, photo in enumerate(chance.sample(sorted(data.glob("media/photos/*.jpg")), PICTURES)):
        side = chance.randint(1000, 4000)
        if number % 5 == 4:
            picture = _screenshot([next(plain) for _ in range(3)], side)
        else:
            picture = _enlarged(Image.open(photo), side)
        if number % 5 == 2:
            picture = lettered(picture, textwrap.shorten(next(plain), 60, placeholder="").upper(), 0.2)
        files.append(f"{number}.jpg")
        picture.save(folder / files[-1], quality=80)

    footage, length = _footage(data), CLIP_S * SAMPLE_RATE
    speech = natural_speech(NARRATION)[:length]
    for name, sound in {"speech": speech, "music": music(CLIP_S), "silence": np.zeros(length)}.items():
        files.append(f"{name}.mp4")
        _add_sound(footage, sound, folder / files[-1])

    hello = natural_speech("Hello there.")[None]
    (folder / "warm-up.mp4").write_bytes(video([card(THREAT)] * 30, sound=hello))
    _write_rows(folder / "warm-up.jsonl", [{"id": "warm-up", "text": "Look", "media": "warm-up.mp4"}])
    rows = [{"id": str(number), "text": text} for number, text in enumerate(texts[:POSTS])]
    for row, file in zip(chance.sample(rows, len(files)), files, strict=True):
        row["media"] = file
    _write_rows(folder / "traffic.jsonl", rows)


def _write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def _enlarged(photo, side):
    """The samples are small, so grain is added to make the file as large as a real photo's."""
    scale = side / max(photo.size)
    large = photo.convert("RGB").resize((round(photo.width * scale), round(photo.height * scale)))
    return Image.blend(large, Image.effect_noise(large.size, 64).convert("RGB"), 0.06)


def _screenshot(posts, height):
    page = Image.new("RGB", (height * 9 // 16, height), "white")
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(height / 48)
    for place, text in enumerate(posts):
        top, left = height * (0.04 + 0.32 * place), height / 40
        draw.text((left, top), "@someone.example.com   3h", "grey", font)
        draw.multiline_text((left, top + 2 * font.size), textwrap.fill(text, 46), "black", font)
        draw.text((left, top + 11 * font.size), "12 reposts     48 likes", "grey", font)
    return page


def _footage(data):
    """Real shots, encoded as a phone's app would: H.264 with B-frames, at 2.5 Mbit/s."""

    def frames():
        for name in itertools.cycle(SHOTS):
            with av.open(data / "media/videos" / name) as clip:
                yield from clip.decode(video=0)

    with av.open(file := io.BytesIO(), "w", "mp4") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "veryfast"})
        stream.width, stream.height, stream.bit_rate = 1280, 720, 2_500_000
        for index, frame in enumerate(itertools.islice(frames(), CLIP_S * FPS)):
            frame.pts, frame.time_base, frame.pict_type = index, Fraction(1, FPS), 0
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def _add_sound(footage, sound, path):
    with av.open(io.BytesIO(footage)) as source, av.open(path, "w") as container:
        track = container.add_stream_from_template(source.streams.video[0])
        voice = container.add_stream("aac", 44_100, layout="stereo")
        for packet in source.demux():
            if packet.size:
                packet.stream = track
                container.mux(packet)
        frame = av.AudioFrame.from_ndarray(sound.astype(np.int16)[None], "s16", "mono")
        frame.sample_rate, frame.pts = SAMPLE_RATE, 0
        container.mux(voice.encode(frame) + voice.encode())
