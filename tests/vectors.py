"""Posts whose embeddings are made up: those of one topic lie close together."""

import itertools
import time
import zlib

import numpy as np

from models.media.model_names import model_names
from models.trends.embeddings import unit
from streams.events import Frame, Media
from tests.support import make_post


def direction(name, width):
    return unit(np.random.default_rng(zlib.crc32(name.encode())).standard_normal(width))


def vector(name, topic=None, width=384):
    """At a cosine of about 0.9 to its topic, or 0.97 for a picture."""
    own = direction(name, width)
    near = unit(direction(topic, width) + own * (0.5 if width == 384 else 0.25)) if topic else own
    return near.astype(np.float16).tobytes()


class Traffic:
    def __init__(self):
        self._numbers = itertools.count()
        self.now = time.time() - 1800

    def post(self, topic=None, *, author=None, shows=None, **fields):
        """`shows` has the topic of each frame of its video."""
        name = f"post{next(self._numbers)}"
        did = f"did:plc:{author or name}"
        frames = tuple(
            Frame(key="derived/clip/frame", at_s=at, embedding=vector(f"{name} {at}", each, 768))
            for at, each in enumerate(shows or ())
        )
        video = Media(kind="video", frames=frames, caption="A clip.", models=model_names("cpu", ""))
        defaults = {
            "uri": f"at://{did}/app.bsky.feed.post/{name}",
            "did": did,
            "seen_at": self.now,
            "risk": 0.1,
            "embedding": vector(name, topic),
            "media": (video,) if shows else (),
        }
        return make_post(f"{topic or ''} the {name}", **defaults | fields)

    def minutes(self, minutes, rate=100, **topics):
        """`rate` posts a minute about nothing, and so many a minute about each topic."""
        posts = []
        for _ in range(minutes):
            minute = [None] * rate + [topic for topic, count in topics.items() for _ in range(count)]
            for at in np.random.default_rng(0).permutation(len(minute)):
                self.now += 60 / len(minute)
                posts.append(self.post(minute[at]))
        return posts
