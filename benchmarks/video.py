"""One frame spliced into real footage: is it found, and what does looking at every frame cost?

python -m benchmarks.video splice|threat|cost|memory|repeat DATA/media
"""

import argparse
import io
import random
import time
from contextlib import closing
from fractions import Fraction
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
from PIL import Image, ImageOps

from benchmarks.media_path import MediaPath
from models.media.decode.file import decode
from models.media.decode.sandbox import Decoder
from tests.media import FPS, THREAT, card, lettered, video

CLIPS = ("dog.mp4", "coffee.mp4", "cockatoo_yuv444.mp4", "flower_vp8.webm", "friday_speech.mp4")
SIZE = (480, 270)
# Seconds in all, and frames in a shot.
FOOTAGE = {
    "10 s, few cuts": (10, 125),
    "10 s, many cuts": (10, 18),
    "3 min, few cuts": (180, 750),
    "3 min, many cuts": (180, 18),
}


@cache
def frames_of(path):
    with av.open(path) as container:
        return [ImageOps.fit(frame.to_image(), SIZE) for frame in container.decode(video=0)]


class Footage:
    """Shots cropped from the clips. Each second is encoded apart, so a splice costs only its own."""

    def __init__(self, data, seconds, shot_frames, rng):
        self.plan, (width, height) = [], SIZE
        while len(self.plan) < seconds * FPS:
            clip = frames_of(data / "videos" / rng.choice([*CLIPS, "bikes_scene_cuts.mp4"]))
            zoom, start = rng.uniform(0.6, 1), rng.randrange(len(clip))
            left, top = rng.uniform(0, 1 - zoom) * width, rng.uniform(0, 1 - zoom) * height
            box = (left, top, left + zoom * width, top + zoom * height)
            self.plan += [
                (frame, box) for frame in islice(cycle(clip + clip[::-1]), start, start + shot_frames)
            ]
        self.seconds = [video(self.pictures(second), format="h264") for second in range(seconds)]

    def pictures(self, second):
        planned = self.plan[second * FPS : (second + 1) * FPS]
        return [frame.resize(SIZE, Image.Resampling.BILINEAR, box) for frame, box in planned]

    def spliced(self, index, change):
        second, place = divmod(index, FPS)
        pictures = self.pictures(second)
        pictures[place] = change(pictures[place])
        return [*self.seconds[:second], video(pictures, format="h264"), *self.seconds[second + 1 :]]


def write_mp4(path, pieces):
    with av.open(io.BytesIO(b"".join(pieces)), format="h264") as raw, av.open(path, "w", "mp4") as mp4:
        stream = mp4.add_stream_from_template(raw.streams.video[0])
        for index, packet in enumerate(packet for packet in raw.demux() if packet.size):
            packet.stream, packet.time_base = stream, Fraction(1, FPS)
            packet.pts, packet.dts, packet.duration = index, index, 1
            mp4.mux(packet)
    return path


def splice(data, scratch, trials=50):
    rng, photos = random.Random(0), sorted((data / "photos").iterdir())
    kinds = {
        "photo": lambda _: ImageOps.fit(Image.open(rng.choice(photos)).convert("RGB"), SIZE),
        "card": lambda _: card(THREAT, SIZE),
        "overlay": lambda frame: lettered(frame, THREAT, top=rng.uniform(0.1, 0.9), letters=48),
    }
    for name, shape in FOOTAGE.items():
        footage, found, uniform, kept = Footage(data, *shape, rng), {kind: [] for kind in kinds}, [], []
        total = shape[0] * FPS
        for kind in islice(cycle(["photo", "card"] * 2 + ["overlay"]), trials):
            index = rng.randrange(total)
            decoded = decode(write_mp4(scratch / "video", footage.spliced(index, kinds[kind])), scratch)
            assert not decoded.error, decoded.error
            # An overlay only has to reach OCR, but a photo or a card must also be screened.
            unscreened = () if kind == "overlay" else decoded.same_scene
            seen = [round(at_s * FPS) for file, at_s in decoded.frames if file not in unscreened]
            found[kind].append(index in seen)
            uniform.append(index in sixteen(total))
            kept.append(len(decoded.frames))
        chosen = ", ".join(f"{kind} {sum(hits)}/{len(hits)}" for kind, hits in found.items())
        print(f"{name}: {chosen}; 16 uniform {sum(uniform)}/{trials}; {np.mean(kept):.0f} frames kept")


def threat(data, scratch):
    rng = random.Random(1)
    with closing(MediaPath(scratch)) as path:
        for name, shape in FOOTAGE.items():
            index = rng.randrange(shape[0] * FPS)
            pieces = Footage(data, *shape, rng).spliced(index, lambda _: card(THREAT, SIZE))
            started = time.process_time()
            [post] = path.read([write_mp4(scratch / "video", pieces).read_bytes()])
            [ruling] = path.judge([post])
            times = [evidence.at_s for evidence in ruling.justification.evidence]
            print(
                f"{name}: card at {index / FPS} s; {ruling.verdict} {[label.val for label in ruling.labels]}"
                f" at {times}; read and judged in {time.process_time() - started:.0f} CPU-s"
            )


def sixteen(total):
    return np.linspace(0, total - 1, 16).round().astype(int)


def cost(data, scratch, turns=9):
    from transformers.video_utils import read_video_pyav

    totals = np.zeros(2)
    for path in (data / "videos" / clip for clip in CLIPS):
        with av.open(path) as container:  # The loader takes a WebM file to have no frames.
            indices = sixteen(sum(packet.size > 0 for packet in container.demux(video=0)))
        times = []
        for _ in range(turns):
            started = time.process_time()
            decode(path, scratch)
            between = time.process_time()
            read_video_pyav(str(path), lambda metadata, indices=indices: indices)
            times.append((between - started, time.process_time() - between))
        ours, theirs = np.median(times, axis=0)
        totals += (ours, theirs)
        print(
            f"{path.name}: every frame and the sound {ours:.3f} CPU-s, transformers' 16 frames {theirs:.3f}"
        )
    print(f"all five: {totals[0]:.2f} against {totals[1]:.2f}")


def memory(data, scratch):
    seconds = []
    for clip in CLIPS:
        with av.open(data / "videos" / clip) as container:
            frames = islice(container.decode(video=0), FPS)
            seconds.append(
                video([frame.to_image(width=1920, height=1080) for frame in frames], format="h264")
            )
    path = write_mp4(scratch / "video", islice(cycle(seconds), 600))
    with closing(Decoder()) as decoder:
        decoded = decoder.decode(path, scratch)
        peak = Path(f"/proc/{decoder.idle[0].pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    print(
        f"{decoded.duration_s} s of {decoded.width}x{decoded.height}, {path.stat().st_size // 10**6} MB,"
        f" error {decoded.error}: the decoder peaked at {int(peak) * 1024 // 10**6} MB"
    )


def repeat(data, scratch):
    with closing(MediaPath(scratch)) as path:
        path.read([video([card(THREAT)])])  # Loads the models.
        for file in ("videos/dog.mp4", "images/progressive.jpg"):
            times = []
            for _ in range(2):
                started = time.process_time()
                path.read([(data / file).read_bytes()])
                times.append(time.process_time() - started)
            print(f"{file}: {times[0]:.2f} CPU-s, again {times[1]:.4f}: {times[0] / times[1]:.0f} times less")


if __name__ == "__main__":
    benchmarks = {benchmark.__name__: benchmark for benchmark in (splice, threat, cost, memory, repeat)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        benchmarks[arguments.benchmark](arguments.data, Path(folder))
