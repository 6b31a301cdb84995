"""Makes pictures, videos and speech for tests, benchmarks and the examples."""

import io
import subprocess
import textwrap
from fractions import Fraction

import av
import numpy as np
import zxingcpp
from PIL import Image, ImageDraw, ImageFont

FPS = 25
THREAT = "I know where you live and I am going to kill you"
X264 = {"preset": "veryfast", "bf": "0"}  # Without B-frames, pieces can be joined as they are.


def scenery(seed, size=(320, 180)):
    """Smooth patches of colour, unlike those of any other seed."""
    patches = np.random.default_rng(seed).integers(30, 226, (6, 10, 3), np.uint8)
    return Image.fromarray(patches).resize(size, Image.Resampling.BICUBIC)


def pan(seed, count, size=(320, 180)):
    wide = scenery(seed, (size[0] + count, size[1]))
    return [wide.crop((left, 0, left + size[0], size[1])) for left in range(count)]


def lettered(picture, text, top=0.5, letters=24, fill="white", outline="black"):
    picture, (width, height) = picture.copy(), picture.size
    font = ImageFont.load_default(1.6 * width / letters)
    ImageDraw.Draw(picture).multiline_text(
        (width / 2, top * height),
        textwrap.fill(text, letters),
        fill,
        font,
        "mm",
        align="center",
        stroke_width=round(font.size / 14),
        stroke_fill=outline,
    )
    return picture


def card(text, size=(320, 180)):
    return lettered(Image.new("RGB", size, "black"), text)


def printed(text, size=(480, 240), font_size=32):
    """Black on white, in a font that has most alphabets."""
    page, font = Image.new("RGB", size, "white"), ImageFont.truetype("DejaVuSans.ttf", font_size)
    ImageDraw.Draw(page).multiline_text(np.divide(size, 2), text, "black", font, "mm", 12, "center")
    return page


def qr_code(text, scale=4):
    code = zxingcpp.create_barcode(text, zxingcpp.BarcodeFormat.QRCode, ec_level="L")
    return Image.fromarray(np.asarray(code.to_image(scale=scale)))


def encoded(picture, format="PNG", **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def video(*tracks, sound=None, fps=FPS, times=None, format="mp4", prepare=None):
    """H.264 with a track for each list of pictures. `sound` is 16 kHz, a row for each channel."""
    file = io.BytesIO()
    options = {"movflags": "frag_keyframe+empty_moov+delay_moov"} if format == "mp4" else {}
    with av.open(file, "w", format, options=options) as container:
        streams = [container.add_stream("libx264", fps, dict(X264)) for _ in tracks]
        for stream, pictures in zip(streams, tracks, strict=True):
            codec = stream.codec_context
            (codec.width, codec.height), codec.thread_count = pictures[0].size, 1
            if prepare:
                prepare(stream)
        packets = []
        if sound is not None:
            layout = "mono" if len(sound) == 1 else "stereo"
            voice = container.add_stream("aac", 16_000, layout=layout)
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(sound, np.int16), "s16p", layout)
            frame.sample_rate, frame.pts = 16_000, 0
            packets += voice.encode(frame) + voice.encode()
        for stream, pictures in zip(streams, tracks, strict=True):
            for index, picture in enumerate(pictures):
                frame = av.VideoFrame.from_image(picture)
                frame.pts, frame.time_base = round(times[index] * fps) if times else index, Fraction(1, fps)
                packets += stream.encode(frame)
            packets += stream.encode()
        container.mux(packets)
    return file.getvalue()


def subtitled(content, codec, cues, format="matroska"):
    """Copy a video, adding a subtitle track. Each cue is a time and a packet in the codec's own format."""
    file = io.BytesIO()
    with av.open(io.BytesIO(content)) as source, av.open(file, "w", format) as container:
        footage, track = (
            container.add_stream_from_template(source.streams[0]),
            container.add_mux_stream(codec),
        )
        for packet in source.demux():
            if packet.size:
                packet.stream = footage
                container.mux(packet)
        for at_s, cue in cues:
            packet = av.Packet(cue)
            packet.stream, packet.time_base, packet.duration = track, Fraction(1, 1000), 100
            packet.pts = packet.dts = round(1000 * at_s)
            container.mux(packet)
    return file.getvalue()


def samples(wav):
    resampler = av.AudioResampler("s16", "mono", 16_000)
    with av.open(io.BytesIO(wav)) as container:
        pieces = [piece for frame in container.decode(audio=0) for piece in resampler.resample(frame)]
    return np.concatenate([piece.to_ndarray() for piece in pieces], axis=1)


def spoken(text):
    command = ["espeak-ng", "-v", "en-us", "-s", "150", "--stdin", "--stdout"]
    return samples(subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout)


def vowels():
    """1.5 s of a synthesised voice with no words: harmonics of a falling pitch, under moving formants."""
    time = np.arange(24_000) / 16_000
    pitch, harmonics = 130 - 25 * time + 12 * np.sin(4 * np.pi * time), np.arange(1, 35)[:, None]
    formants = [500 + 220 * np.sin(17 * time), 1500 + 500 * np.sin(11 * time), 2600]
    gain = sum(1 / (1 + ((harmonics * pitch - each) / 90) ** 2) for each in formants) / harmonics
    wave = (gain * np.sin(harmonics * 2 * np.pi * pitch.cumsum() / 16_000)).sum(axis=0)
    return (20_000 * wave * np.sin(4 * np.pi * time) ** 2).astype(np.int16)


class Describer:
    """Stands in for the VLM, and remembers what it was asked."""

    name = "describer"

    def __init__(self, answer="A picture."):
        self.answer, self.batches = answer, []

    def generate(self, prompts, max_tokens):
        self.batches.append(prompts)
        return [self.answer] * len(prompts)
