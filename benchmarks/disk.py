"""The disk space that a text post takes, that expiry gives back, and that a delete of an unknown post takes.

    python -m benchmarks.disk DATA

Real posts go through the ledger and the embedded bus with names like the network's, random embeddings and
the built-in models' names. Half are replies, a third reach the actor, and 3% are flagged.
"""

import argparse
import asyncio
import base64
import random
import tempfile
import time
from pathlib import Path

import numpy as np

from streams.atproto.syntax import tid
from streams.bus.embedded import EmbeddedBus
from streams.events import Claim, Delete, Evidence, Justification, Post, Ruling, ScoredLabel
from streams.ledger.writer import LedgerWriter
from streams.sources.files import read_files
from streams.storage.database import Database
from streams.times import DAY_S

FILTER = {"filter": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2+8749e760"}
ACTOR = {
    "actor": "sentence-transformers/paraphrase-multilingual-mpnet-base-v2+c4ac0fc1,"
    " unitary/toxic-bert+d9b030e3"
}
WEEK_OF_POSTS = 45 * 7 * DAY_S
BATCH = 1000

rng = random.Random(0)


def base32(size):
    return base64.b32encode(rng.randbytes(size)).decode().lower().rstrip("=")


def names():
    did, rev = f"did:plc:{base32(15)}", tid(time.time() - rng.random())
    return {"uri": f"at://{did}/app.bsky.feed.post/{rev}", "did": did, "rev": rev}


def claim(row):
    vector = np.random.default_rng(rng.getrandbits(32)).normal(size=384) / 384**0.5
    parent, risk = names()["uri"] if rng.random() < 0.5 else None, round(rng.random(), 4)
    post = Post(
        **names(),
        cid=f"bafyrei{base32(32)}",
        seen_at=time.time(),
        origin="wss://bsky.network",
        text=row.text,
        langs=row.langs,
        parent=parent,
        root=parent and rng.choice([parent, names()["uri"]]),
        risk=risk,
        embedding=vector.astype(np.float16).tobytes(),
        models=FILTER,
    )
    if risk < 0.67:
        why = Justification(summary="The risk filter found nothing that needs a closer look.")
        ruling = Ruling(verdict="approve", stage="risk", score=risk, justification=why)
        return Claim(post=post, source="filter", ruling=ruling, policy="43eab645924d")
    score = round(rng.random(), 4)
    if risk < 0.97:
        why = Justification(summary="Nothing in the post appears to break a rule.")
        ruling = Ruling(verdict="approve", stage="lite", score=score, justification=why)
    else:
        summary = "The text falls under rude (insults or harasses someone to no constructive end)."
        why = Justification(
            summary=summary, rules=("rude.1",), evidence=(Evidence(kind="text", text=row.text),)
        )
        labels = (ScoredLabel(val="rude", score=score),)
        verdict, cause = ("violation", None) if risk > 0.99 else ("review", "unsure")
        ruling = Ruling(
            verdict=verdict, cause=cause, stage="lite", score=score, labels=labels, justification=why
        )
    return Claim(post=post, source="actor", ruling=ruling, policy="43eab645924d", models=ACTOR)


def sizes(state, database):
    database.engine.dispose()  # Closing the last connection empties the write-ahead log.
    return {name: (state / f"{name}.sqlite").stat().st_size for name in ("ledger", "bus")}


async def write(state, writer, events):
    async with EmbeddedBus(state) as bus:
        for start in range(0, len(events), BATCH):
            await writer.commit(events[start : start + BATCH], bus)


async def main(data, posts):
    rows = list(read_files(data / "text/dev/bluesky_firehose.jsonl.gz"))
    with tempfile.TemporaryDirectory() as folder:
        state = Path(folder)
        database = Database(state / "ledger.sqlite")
        writer = LedgerWriter(database, 7 * DAY_S, DAY_S)
        await write(state, writer, [])
        empty = sizes(state, database)
        await write(state, writer, [claim(rows[number % len(rows)]) for number in range(posts)])
        full = sizes(state, database)
        each = {name: (full[name] - empty[name]) / posts for name in full}
        total = sum(each.values())
        print(f"A text post: {total:,.0f} bytes, of which {each['bus']:,.0f} are on the bus")
        print(f"A week at 45 posts a second: {total * WEEK_OF_POSTS / 1e9:.0f} GB")

        for day in range(1, 18):
            while writer.expire(time.time() + day * DAY_S / 2):
                pass
        while database.compact():
            pass
        left = sizes(state, database)["ledger"]
        print(f"Expiry gives back {(full['ledger'] - left) / (each['ledger'] * posts):.0%} of the ledger")

        await write(state, writer, [Delete(**names()) for _ in range(posts)])
        print(f"A tombstone: {(sizes(state, database)['ledger'] - left) / posts:,.0f} bytes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--posts", type=int, default=10_000)
    asyncio.run(main(**vars(parser.parse_args())))
