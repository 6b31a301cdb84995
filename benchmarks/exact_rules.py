"""What exact rules cost with long lists, and how well PDQ tells pictures apart. Times are CPU time.

python -m benchmarks.exact_rules DATA
"""

import argparse
import dataclasses
import io
import random
import string
import tempfile
import time
from collections import Counter
from functools import partial
from itertools import combinations, cycle
from pathlib import Path

from PIL import Image, ImageOps

from models.exact.matcher import matcher_for
from models.exact.pictures import SAME, SIMILAR
from models.pdq import picture_hashes
from models.policy import load_policy
from streams.events import Frame, Media
from streams.sources.files import read_files
from streams.topics import POSTS, Routed
from tests.media import encoded
from tests.support import make_post, make_resources
from workers.pools import build_stage
from workers.runtime.runner import InMemoryRunner

ENTRIES, PATTERNS, BATCH = 100_000, 100, 50
CHANGES = {
    "half the size": lambda picture: picture.reduce(2),
    "JPEG quality 30": lambda picture: Image.open(io.BytesIO(encoded(picture, "JPEG", quality=30))),
    "mirrored": ImageOps.mirror,
    "between black bars": lambda picture: ImageOps.pad(picture, (1280, 720)),
}


def timed(action):
    start = time.process_time()
    return action(), time.process_time() - start


def write_policy(folder, posts):
    """Half of the words are phrases that begin with the posts' own words, which is the slow case."""
    rng = random.Random(0)
    vocabulary = sorted({word for post in posts for word in post.text.lower().split() if word.isalpha()})

    def name():
        return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(7, 12)))

    lists = {
        "words": (f"{rng.choice(vocabulary)[:50]} {name()}" if n % 2 else name() for n in range(ENTRIES)),
        "domains": (f"{name()}.com" for _ in range(ENTRIES)),
        "pictures": (rng.randbytes(32).hex() for _ in range(ENTRIES)),
    }
    patterns = ", ".join(rf"'\b{name()} \d+x? (for|at) \w+'" for _ in range(PATTERNS))
    text = f'extends = "default"\n[labels.listed]\ndefinition = "Listed."\npatterns = [{patterns}]\n'
    for field, entries in lists.items():
        (folder / f"{field}.txt").write_text("\n".join(entries))
        text += f'{field} = [{{ file = "{field}.txt" }}]\n'
    (folder / "policy.toml").write_text(text)
    return folder / "policy.toml"


def throughput(folder, policy, posts):
    """The filter and the actor, with and without the rules. Each goes first on every other batch."""
    resources = make_resources(state=folder / "state", profile="cpu")
    snapshots = {False: resources.snapshot(), True: dataclasses.replace(resources.snapshot(), policy=policy)}
    spent = Counter()
    with InMemoryRunner(partial(build_stage, resources), snapshots[False]) as runner:
        for start, order in zip(range(0, len(posts), BATCH), cycle([(False, True), (True, False)])):
            batch = [Routed(POSTS, post) for post in posts[start : start + BATCH]]
            for with_rules in order:
                runner.now = snapshots[with_rules]
                _, seconds = timed(partial(runner.run, batch, ["risk", "actor"]))
                spent[with_rules] += seconds if start >= 2 * BATCH else 0  # The first batches load models.
    without, with_rules = ((len(posts) - 2 * BATCH) / spent[each] for each in (False, True))
    print(
        f"Posts a CPU-second: {without:.1f} without, {with_rules:.1f} with ({with_rules / without - 1:+.1%})"
    )


def distance(listed, seen):
    return min(((int(a, 16) ^ int(b, 16)).bit_count() for a in listed[::2] for b in seen), default=256)


def pictures(data):
    """Return each picture's hashes."""
    paths = sorted([*data.glob("media/photos/*.jpg"), *data.glob("pictures/*/*.jpg")])
    hashes, found = [], {name: [] for name in CHANGES}
    for path in paths:
        picture = Image.open(path).convert("RGB")
        hashes.append(picture_hashes(picture))
        for name, change in CHANGES.items():
            copy = Image.open(io.BytesIO(encoded(change(picture), "JPEG", quality=75)))
            found[name].append(distance(hashes[-1], picture_hashes(copy)))
    apart = [min(distance(a, b), distance(b, a)) for a, b in combinations(hashes, 2)]
    print(f"{len(paths)} pictures, {hashes.count(())} without a hash")
    print(
        f"  {sum(each <= SIMILAR for each in apart)} of {len(apart):,} pairs match; nearest {min(apart)} bits"
    )
    for name, distances in found.items():
        same, similar = (sum(each <= limit for each in distances) for limit in (SAME, SIMILAR))
        print(f"  {name}: {same} labelled, {similar - same} to review, {len(paths) - similar} missed")
    frame = picture.resize((1280, 720))
    print(
        f"  hashing a 720p frame: {timed(lambda: [picture_hashes(frame) for _ in range(100)])[1] * 10:.1f} ms"
    )
    return hashes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--posts", type=int, default=500, help="for the throughput")
    arguments = parser.parse_args()
    rows = read_files(arguments.data / "text/dev/bluesky_firehose.jsonl.gz")
    posts = [make_post(row.text, langs=row.langs, links=row.links) for row in rows]
    with tempfile.TemporaryDirectory() as folder:
        policy, reading = timed(partial(load_policy, write_policy(Path(folder), posts)))
        matcher, indexing = timed(lambda: matcher_for(policy))
        print(f"{ENTRIES:,} entries a list: read in {reading:.1f} s, indexed in {indexing:.1f} s")
        throughput(Path(folder), policy, posts[: arguments.posts])
    unseen = posts[arguments.posts :]
    matches, seconds = timed(lambda: list(filter(None, map(matcher.match, unseen))))
    print(f"A post: {1000 * seconds / len(unseen):.2f} ms; {len(matches)} of {len(unseen):,} match")
    frames = tuple(Frame(key="", pdq=each) for each in pictures(arguments.data))
    _, seconds = timed(lambda: matcher.match(make_post("", media=(Media(kind="video", frames=frames),))))
    print(f"A frame: {1000 * seconds / len(frames):.2f} ms")


if __name__ == "__main__":
    main()
