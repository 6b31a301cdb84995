"""The `skysieve` command with models that cost nothing. All else is the product's own.

python -m tests.chaos.stand_ins worker risk
"""

import os
import random
import signal
import zlib
from types import SimpleNamespace

import numpy as np

from models.media.decode.result import MissingBlob
from streams.bus.kafka import KafkaBus
from streams.events import Justification, Media, Ruling, ScoredLabel
from workers.resources.models import Models

RISKY, CAMPAIGN = "you fool", "free giveaway"  # The words that the filter knows.
ABUSE = f"{RISKY}, I will find you"  # The only words that the judge always labels, as a threat.
LABELS = ("intolerant", "rude", "threat")
WIDTH = 384
BEFORE_SENDING, AFTER_SENDING = signal.SIGUSR1, signal.SIGUSR2

_VECTORS = np.random.default_rng(0).standard_normal((3, 1024, WIDTH), np.float32)
CAMPAIGN_CENTRE = np.full(WIDTH, WIDTH**-0.5, np.float32)


class Filter:
    """The posts of the campaign lie close together, and all others far apart."""

    name = "stand-in"

    def assess(self, posts):
        names = np.array([zlib.crc32(post.uri.encode()) for post in posts])
        vectors = sum(table[names >> 10 * part & 1023] for part, table in enumerate(_VECTORS))
        vectors[[CAMPAIGN in post.text for post in posts]] += 100 * CAMPAIGN_CENTRE
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return [
            SimpleNamespace(
                risk=0.9 if RISKY in post.text else 0.01, escalate=RISKY in post.text, embedding=vector
            )
            for post, vector in zip(posts, vectors, strict=True)
        ]


class Judge:
    """Apart from `ABUSE`, it never gives the same answer twice: its dice have no seed."""

    name, wants_context, blind_to = "stand-in", False, ()

    def judge(self, items):
        return [self._ruling(item) for item in items]

    def _ruling(self, item):
        verdict, score = random.choice(("approve", "violation", "review")), random.random()
        labels = [] if verdict == "approve" else random.sample(LABELS, random.randint(1, 2))
        if ABUSE in item.post.text:
            verdict, labels = "violation", ["threat"]
        return Ruling(
            verdict=verdict,
            cause="unsure" if verdict == "review" else None,
            stage="lite",
            score=score,
            labels=tuple(ScoredLabel(val=val, score=score) for val in labels),
            justification=Justification(summary="The dice say so."),
        )


class Reader:
    setup = ()

    def read(self, batch, load, if_suspected=()):
        def size(key):
            if (content := load(key)) is None:
                raise MissingBlob(key)
            return len(content)

        return [
            Media(
                kind=media.kind,
                frames=media.frames,
                caption=f"A picture of {size(media.frames[0].key)} bytes.",
                models={"captioner": "stand-in"},
            )
            for media in batch
        ]


class StandIns(Models):
    def risk_filter(self, now):
        return Filter()

    def judge(self, now, precedents):
        return Judge()

    def media_reader(self, now):
        return Reader()


def stop_when_asked():
    """Each signal has the process stop itself in its next batch, so that a fault can strike just there."""
    send, asked = KafkaBus.send, set()

    def stop_at(moment):
        if moment in asked:
            asked.clear()
            os.kill(os.getpid(), signal.SIGSTOP)

    async def sending(bus, messages):
        if messages:
            stop_at(BEFORE_SENDING)
        await send(bus, messages)
        if messages:
            stop_at(AFTER_SENDING)

    for moment in (BEFORE_SENDING, AFTER_SENDING):
        signal.signal(moment, lambda number, _: asked.add(number))
    signal.signal(signal.SIGCONT, lambda *_: asked.clear())
    KafkaBus.send = sending


def main():
    from workers.cli import main

    stop_when_asked()
    main(StandIns)


if __name__ == "__main__":
    main()
