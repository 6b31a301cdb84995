"""The cost of finding a post's three nearest precedents among 100,000, beside NumPy's exact search.

OMP_NUM_THREADS=1 python -m benchmarks.precedents
"""

import argparse
import time

import numpy as np

from models.judges.precedents import HARMLESS, Precedent, Precedents
from streams.events import Post

LABELS = [HARMLESS, "rude", "intolerant", "threat", "sexual"]


def timed(job):
    start = time.process_time()
    result = job()
    return result, time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precedents", type=int, default=100_000)
    parser.add_argument("--dimensions", type=int, default=384)
    arguments = parser.parse_args()

    vectors = np.random.default_rng(0).standard_normal(
        (arguments.precedents + 128, arguments.dimensions), "f"
    )
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float16)
    queries, stored = vectors[:128], vectors[128:]
    precedents = Precedents()

    def put(number):
        labels = tuple(filter(None, [LABELS[number % len(LABELS)]]))
        embedding = stored[number].tobytes()
        precedents.put(
            Precedent(id=str(number), uri=str(number), text="", labels=labels, embedding=embedding)
        )

    for number in range(len(stored)):
        put(number)
    posts = [Post(uri="post", cid="", did="", rev="", seen_at=0, embedding=row.tobytes()) for row in queries]
    for when in ("at the start", "after a change"):
        put(0)
        print(f"first look-up {when}: {timed(lambda: precedents.nearest(posts[:1], 3, LABELS))[1]:.2f} s")

    matrix = stored.astype(np.float32)
    print("batch  skysieve ms/post  NumPy ms/post  same answers")
    for size in (1, 8, 32, 128):

        def ours(size=size):
            return precedents.nearest(posts[:size], 3, LABELS)

        def numpy(size=size):
            return np.argpartition(queries[:size].astype(np.float32) @ matrix.T, -3)[:, -3:]

        (found, ours_s), (exact, numpy_s) = (
            min((timed(job) for _ in range(3)), key=lambda run: run[1]) for job in (ours, numpy)
        )
        same = np.mean(
            [{int(m.precedent.id) for m in row} == set(best) for row, best in zip(found, exact, strict=True)]
        )
        print(f"{size:5}  {ours_s / size * 1000:16.2f}  {numpy_s / size * 1000:13.2f}  {same:12.0%}")


if __name__ == "__main__":
    main()
