"""Trend governance against its targets. Speeds are by CPU time, on one thread.

    OMP_NUM_THREADS=1 python -m benchmarks.trends DATA CACHE [PART]...

The parts are unplanted, file, cold, warm, teach, stream and archive. Embeddings are made once,
by the real models, and kept in the folder CACHE.
"""

import asyncio
import io
import itertools
import json
import random
import re
import resource
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from models.media.model_names import model_names
from models.text.embedder import TEXT_EMBEDDER, embed
from models.training.few_shot.fit import fit_network
from models.training.text.corpus import read
from models.trends.embeddings import Space, unit
from models.trends.head import MATCH
from models.trends.window import WINDOW_S
from streams.events import Frame, Media, Post, digest
from streams.storage.compression import pack
from streams.storage.database import upsert
from streams.storage.schema import archive
from streams.trends.detected import find_detected
from streams.trends.vectors import VectorLog
from tests.support import teach_from, with_sweeper
from workers.pools import discovery
from workers.pools.trend import vectors_of
from workers.resources import Resources
from workers.settings import load_settings

DATA, CACHE = map(Path, sys.argv[1:3])
MODELS = model_names("cpu", "")
TEXT, MEDIA = Space("text", TEXT_EMBEDDER, 384), Space("media", MODELS["frames"], 768)
RATE, WITH_MEDIA, COPIES = 45, 0.17, 40
CLIPS = ("dog.mp4", "friday_speech.mp4", "bikes_scene_cuts.mp4")
GROUPS = {
    "women": r"wom[ae]n|female",
    "trans people": r"\btrans\b|trann|shemale",
    "gay people": r"\bgay|queer|fag",
    "black people": r"\bblack|nigg|coon",
    "disabled people": r"disabled|retard|cripple|mong",
    "Muslims": r"muslim|raghead|muzzie|camel",
    "immigrants": r"immigrant|wetback|rapefugee",
}


def kept(name, make):
    path = CACHE / f"{name}.npy"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(path, np.asarray(make(), np.float16))
    return np.load(path).astype(np.float32)


def see(pictures):
    from models.media.embedder import FrameEmbedder

    return FrameEmbedder(MODELS["frames"], CACHE).embed(pictures)


@cache
def texts(name):
    rows = read(DATA / "text" / "dev" / f"{name}.jsonl.gz")
    return rows, kept(name, lambda: [embed([row.text])[0] for row in rows])


@cache
def photos():
    from PIL import Image

    rows = map(json.loads, (DATA / "media" / "manifest.jsonl").read_text().splitlines())
    rows = [row for row in rows if row["kind"] == "photo"]
    vectors = kept("photos", lambda: see(Image.open(DATA / "media" / r["file"]).convert("RGB") for r in rows))
    return np.array([row["group"] for row in rows]), vectors


def campaigns():
    """The vectors of each campaign's rewordings, no two alike."""
    chance, written = random.Random(0), []
    for block in Path(__file__).with_name("campaigns.txt").read_text().strip().split("\n\n")[1:]:
        claim, *others = (line.split(" | ") for line in block.splitlines())
        posts = {}
        while len(posts) < COPIES:
            points = [chance.choice(claim), *map(chance.choice, chance.sample(others, chance.randint(1, 2)))]
            chance.shuffle(points)
            posts[". ".join(points)] = None
        written.append(list(posts))
    return kept("campaigns", lambda: [embed(posts) for posts in written])


def copies(clip):
    """One frame of each copy, at a random time, cropped by up to 12% a side and encoded small and poorly."""
    import av

    chance = random.Random(clip)
    with av.open(DATA / "media" / "videos" / clip) as container:
        frames = [frame.to_image() for frame in itertools.islice(container.decode(video=0), 0, 30, 3)]
    for _ in range(COPIES):
        frame, width, file = chance.choice(frames), chance.choice((320, 480, 640)), io.BytesIO()
        left, top, right, bottom = (chance.uniform(0, 0.12) * side for side in frame.size * 2)
        frame = frame.crop((left, top, frame.width - right, frame.height - bottom))
        with av.open(file, "w", "mp4") as container:
            stream = container.add_stream("libx264", options={"crf": str(chance.randint(23, 35))})
            stream.width, stream.height = width, round(width * frame.height / frame.width / 2) * 2
            container.mux([*stream.encode(av.VideoFrame.from_image(frame)), *stream.encode()])
        with av.open(io.BytesIO(file.getvalue())) as container:
            yield next(container.decode(video=0)).to_image()


def post(name, at, vector, picture=None, text=""):
    media = ()
    if picture is not None:
        frame = Frame(key=f"derived/{digest(name) * 3}/1", embedding=picture.astype(np.float16).tobytes())
        media = (Media(kind="image", frames=(frame,), caption=text, models=MODELS),)
    did = f"did:plc:{digest(name)}"
    return Post(
        uri=f"at://{did}/app.bsky.feed.post/{name}", cid=digest(name) * 2, did=did, rev="3kqwertyuiop2",
        seen_at=at, text=text, langs=("en",), media=media, risk=0.05, models={"filter": "benchmark"},
        embedding=vector.astype(np.float16).tobytes(),
    )  # fmt: skip


def traffic(seconds, rate=RATE, start=0.0):
    """The real posts and photos drawn again and again, each time as by a new author."""
    (rows, vectors), (_, pictures) = texts("bluesky_firehose"), photos()
    chance = np.random.default_rng(0)
    for number in range(seconds * rate):
        at = chance.integers(len(rows))
        picture = pictures[chance.integers(len(pictures))] if chance.random() < WITH_MEDIA else None
        yield post(str(number), start + number / rate, vectors[at], picture, rows[at].text)


def fresh():
    folder = tempfile.TemporaryDirectory()
    resources = Resources(load_settings(state=folder.name))
    resources.folder = folder
    return resources


def store(resources, posts):
    records = zip(posts, pack(posts), strict=True)
    rows = [{"uri": p.uri, "seen_at": p.seen_at, "post": packed} for p, packed in records]
    with resources.database.write() as connection:
        upsert(connection, archive, rows)


def replay(posts, resources):
    """When each trend was first raised, and its posts then. Batches are two seconds of arrivals."""
    lane, raised = discovery.build(resources), {}
    for tick, batch in itertools.groupby(posts, lambda each: each.seen_at // 2):
        for _, trend in lane(list(map(vectors_of, batch)), resources.snapshot()):
            id = trend.id
            raised.setdefault(id, (2 * tick + 2, find_detected(resources.database, id).members))
    return raised


def unplanted():
    rows, vectors = texts("bluesky_firehose")
    posts = [post(str(n), n / RATE, vectors[n], text=row.text) for n, row in enumerate(rows)]
    raised, words = replay(posts, fresh()), {each.uri: each.text for each in posts}
    print(f"Nothing planted, {len(posts):,} real posts in their order: {len(raised)} raised")
    for at, members in raised.values():
        print(f"  at {at:.0f} s, {len(members)} authors: {[words[uri][:50] for uri in members[:3]]}")


def in_a_file():
    """The real posts once, with the campaigns spread evenly among them, as the rows of a file."""
    rows, vectors = texts("bluesky_firehose")
    for copies in (0, 20, COPIES):
        posts = [post(f"real-{n}", 0, vectors[n], text=row.text) for n, row in enumerate(rows)]
        posts += [post(f"{k}-{n}", 0, own[n]) for k, own in enumerate(campaigns()) for n in range(copies)]
        random.Random(0).shuffle(posts)
        posts = [replace(each, origin="file", seen_at=n / 500) for n, each in enumerate(posts)]
        found, others, words = set(), [], {each.uri: each.text for each in posts}
        for _, members in replay(posts, fresh()).values():
            names = [uri.rpartition("/")[2].partition("-")[0] for uri in members]
            if (name := max(names, key=names.count)) == "real":
                others.append(words[members[0]][:30])
            else:
                found.add(name)
        print(f"With {copies} posts of each campaign: {len(found)} raised; {len(others)} others: {others}")


def discover(past_s):
    chance, (_, vectors) = np.random.default_rng(0), texts("bluesky_firehose")
    planted = {f"text{n}": [(each, None) for each in own] for n, own in enumerate(campaigns())}
    for clip in CLIPS:  # Each copy comes with some real post's words.
        pictures = kept(clip, lambda clip=clip: see(copies(clip)))
        planted[f"clip{clip[:3]}"] = list(zip(chance.choice(vectors, COPIES), pictures, strict=True))
    posts, twentieth = list(traffic(past_s + 300)), {}
    for name, own in planted.items():
        times = sorted(chance.uniform(past_s, past_s + 300, COPIES).tolist())
        posts += [post(f"{name}-{n}", times[n], *own[n]) for n in range(COPIES)]
        twentieth[name] = times[19]
    delays, others, words = {}, [], {each.uri: each.text for each in posts}
    for at, members in replay(sorted(posts, key=lambda each: each.seen_at), fresh()).values():
        names = [uri.rpartition("/")[2].partition("-")[0] for uri in members]
        name = max(planted, key=names.count)
        if names.count(name) > len(names) / 2:
            delays.setdefault(name, round(at - twentieth[name]))
        else:
            others.append(words[members[0]][:30])
    timely = sum(delay <= 120 for delay in delays.values())
    print(f"After {past_s} s of traffic: {timely} of {len(planted)} within 2 minutes of the 20th post")
    print(f"  median {np.median(list(delays.values())):.0f} s: {delays}\n  {len(others)} others: {others}")


def trial(space, vectors, wanted, count, usual, seed):
    """Teach from `count` of the wanted. Give precision and recall on the rest, and `usual`'s share matched.

    With `usual` posts, half of them and all the unseen vectors are the traffic, unlabelled.
    """
    taught = np.random.default_rng(seed).permutation(np.flatnonzero(wanted))[:count]
    unseen, wanted = np.delete(vectors, taught, axis=0), np.delete(wanted, taught)
    results = []
    for seen in (unseen[:0], np.vstack([unseen, usual[::2]])):
        network, _ = fit_network(space, list(vectors[taught, None]), seen, unseen[:0])
        hits, strays = network.logits(unseen) >= MATCH, network.logits(usual[1::2]) >= MATCH
        results.append(
            [wanted[hits].sum() / max(hits.sum(), 1), hits[wanted].mean(), strays.sum() / max(len(strays), 1)]
        )
    nearest = unseen @ unit(vectors[taught].sum(axis=0))  # Told how many there are, which a head is not.
    return [*results, [wanted[np.argsort(-nearest)[: wanted.sum()]].mean()] * 2 + [0]]


def teach():
    def report(task, trials):
        mean, worst = np.mean(trials, axis=0), np.min(trials, axis=0)
        print(f"{task}, {len(trials)} draws; nearest to the centre, told the count: {mean[2, 0]:.2f}")
        for at, state in enumerate(("fresh", "with traffic")):
            both = np.mean([min(each[at][:2]) >= 0.9 for each in trials])
            print(
                f"  {state}: precision {mean[at, 0]:.2f} (worst {worst[at, 0]:.2f}), recall {mean[at, 1]:.2f}"
                f" (worst {worst[at, 1]:.2f}), both 0.9 in {both:.0%}; {mean[at, 2]:.2%} of real posts"
            )

    (groups, pictures), (_, usual) = photos(), texts("bluesky_firehose")
    report(
        "Snakes from 10",
        [trial(MEDIA, pictures, groups == "snake", 10, pictures[:0], 100 + n) for n in range(20)],
    )
    broad = ("food", "sport", "beach", "people")
    report(
        "Broad subjects from 10", [trial(MEDIA, pictures, groups == g, 10, pictures[:0], 100) for g in broad]
    )

    clips = [kept(clip, lambda clip=clip: see(copies(clip))) for clip in CLIPS]
    owners = np.r_[np.repeat(np.arange(len(CLIPS)), COPIES), np.full(len(pictures), -1)]
    trials = [
        trial(MEDIA, np.vstack([*clips, pictures]), owners == n, 10, pictures[:0], 100)
        for n in range(len(CLIPS))
    ]
    report("Copies of one clip from 10", trials)

    rows, vectors = texts("hatecheck")
    named = np.array(
        [[bool(re.search(words, row.text.lower())) for words in GROUPS.values()] for row in rows]
    )
    hateful = (named.sum(axis=1) == 1) & np.array(["intolerant" in row.labels for row in rows])
    for count in (10, 50):
        trials = [trial(TEXT, vectors[hateful], group[hateful], count, usual, 100) for group in named.T]
        report(f"Hate of one group against hate of others, from {count}", trials)
        trials = [trial(TEXT, vectors, group & hateful, count, usual, 100) for group in named.T]
        report(f"The same against all of HateCheck, from {count}", trials)
    planted = campaigns()
    owners = np.repeat(np.arange(len(planted)), COPIES)
    trials = [trial(TEXT, np.vstack(planted), owners == n, 10, usual, 100) for n in range(len(planted))]
    report("One campaign against the others, from 10", trials)


def timed(call, *arguments):
    started = time.process_time()
    result = call(*arguments)
    return result, time.process_time() - started


def stream():
    """Every post enters the window, as after a rebalance. The last two batches of each window are timed."""
    resources = fresh()
    lane, posts = discovery.build(resources), map(vectors_of, traffic(10 * WINDOW_S, start=time.time()))
    for window in range(1, 11):
        own = list(itertools.islice(posts, RATE * WINDOW_S))
        size = lane.batch_size
        VectorLog(resources.database).append(own[: -3 * size])
        lane(own[-3 * size : -2 * size], None)
        lane.maintain()
        seconds = sum(timed(lane, batch, None)[1] for batch in (own[-2 * size : -size], own[-size:]))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(f"Discovery, window {window}: {2 * size / seconds:,.0f} posts/s, peak {peak} MB", flush=True)


def archived():
    resources, usual = fresh(), list(traffic(300))
    for turn in range(8):
        store(resources, [replace(p, uri=f"{p.uri}-{turn}", seen_at=p.seen_at + turn * 300) for p in usual])
    words = [post(f"text{n}", 0, each, text="planted") for n, each in enumerate(campaigns()[0, :10])]
    clip = kept(CLIPS[0], lambda: see(copies(CLIPS[0])))
    clips = [post(f"clip{n}", 0, usual_vector, clip[n]) for n, usual_vector in enumerate(campaigns()[1, :10])]
    store(resources, words + clips)
    for medium, examples in (("text", words), ("media", clips)):
        uris = [each.uri for each in examples]
        _, seconds = timed(lambda: teach_from(resources, medium, uris, medium=medium))  # noqa: B023
        swept, swept_s = timed(asyncio.run, with_sweeper(resources, "sweep", medium))
        rate = swept.posts / swept_s
        print(f"{medium}: taught in {seconds:.1f} s; {swept} at {rate:,.0f}/s")


if __name__ == "__main__":
    parts = {
        "unplanted": unplanted,
        "file": in_a_file,
        "cold": partial(discover, 60),
        "warm": partial(discover, 600),
        "teach": teach,
        "stream": stream,
        "archive": archived,
    }
    for part in sys.argv[3:] or parts:
        parts[part]()
