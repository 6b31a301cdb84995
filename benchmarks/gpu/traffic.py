"""Posts in Bluesky's mix, sent through a relay and a PDS on loopback.

Of every 45 posts, 6 have a total of 9 photos, and 1 has 30 s of 720p video with sound. With the sample data,
their texts, photos, footage and speech are real. Without it, they are made up.
"""

import itertools
import random
import struct
import time

import av
import numpy as np
from PIL import Image

from benchmarks.gpu.common import DATA, FRAME_SIZE, PROSE, REHEARSAL, photo_size
from benchmarks.latency import CLIPS
from models.media.decode.result import SAMPLE_RATE
from streams.sources.files import read_files
from tests import media
from tests.servers import post_record

SHARES = {"text": 38 / 45, "photos": 6 / 45, "video": 1 / 45}
PHOTOS_IN_A_POST = (1, 1, 1, 1, 1, 4)
VIDEO_S = 2 if REHEARSAL else 30


def read_texts():
    if DATA:
        return [row.text for row in read_files(DATA / "text/dev/bluesky_firehose.jsonl.gz")]
    chance = random.Random(0)
    return [" ".join(chance.choices(PROSE.split(), k=chance.randint(3, 40))) for _ in range(5000)]


def make_photos():
    """Without the sample data, every fourth has words on it for OCR to read."""
    chance, count = random.Random(0), 4 if REHEARSAL else 48
    if DATA:
        photos = map(Image.open, chance.sample(sorted(DATA.glob("media/photos/*.jpg")), count))
    else:
        scenes = (media.scenery(seed, (1000, 750)) for seed in range(count))
        photos = (
            s if n % 4 else media.lettered(s, "Fresh bread every morning") for n, s in enumerate(scenes)
        )
    return [media.encoded(photo.convert("RGB").resize(photo_size(chance)), "JPEG") for photo in photos]


def make_video():
    """Five scenes of equal length."""
    pictures, length = [], VIDEO_S * media.FPS // len(CLIPS)
    for seed, name in enumerate(CLIPS):
        if DATA:
            with av.open(DATA / "media/videos" / name) as clip:
                scene = [
                    f.to_image().resize(FRAME_SIZE) for f in itertools.islice(clip.decode(video=0), length)
                ]
        else:
            scene = media.pan(seed, length, FRAME_SIZE)
        pictures += itertools.islice(itertools.cycle(scene), length)
    if DATA:
        sound = media.samples((DATA / "media/videos/friday_speech.mp4").read_bytes())
    else:
        sound = np.random.default_rng(0).integers(-3000, 3000, SAMPLE_RATE)
    return media.video(pictures, sound=np.resize(sound, (1, SAMPLE_RATE * VIDEO_S)))


class Traffic:
    def __init__(self, relay, pds):
        self._relay, self._pds, self._numbers = relay, pds, itertools.count()
        self._texts, self._photos = itertools.cycle(read_texts()), itertools.cycle(make_photos())
        self._photo_counts, self._video = itertools.cycle(PHOTOS_IN_A_POST), make_video()

    def post(self, kind):
        count = next(self._photo_counts) if kind == "photos" else 0
        images = [self._blob(next(self._photos), "image/jpeg") for _ in range(count)]
        video = self._blob(self._video, "video/mp4") if kind == "video" else None
        return self._relay.post(post_record(next(self._texts), images, video))

    def send(self, rate, seconds):
        """Return when each post was sent, by kind. The kinds are evenly spread."""
        sent, started = {kind: {} for kind in SHARES}, time.time()
        for number in range(rate * seconds):
            time.sleep(max(0, started + number / rate - time.time()))
            kind = max(SHARES, key=lambda kind: SHARES[kind] * (number + 1) - len(sent[kind]))
            sent[kind][self.post(kind)] = time.time()
        return sent

    def _blob(self, content, mime_type):
        """An empty MP4 box, which a JPEG reader ignores too, makes the bytes new, so that no cache helps."""
        return self._pds.add_blob(content + struct.pack(">I4sI", 12, b"free", next(self._numbers)), mime_type)
