from streams.events import PostVectors
from streams.trends import vectors
from streams.trends.vectors import VectorLog


def test_the_log_drops_its_oldest_rows_as_it_takes_new_ones(database, monkeypatch):
    monkeypatch.setattr(vectors, "KEPT", 4)
    posts = [PostVectors(uri=str(n), author=n, seen_at=1, risk=0, vectors=()) for n in range(20)]
    for first in range(0, len(posts), 2):
        VectorLog(database).append(posts[first : first + 2])
    assert list(VectorLog(database).unread()) == [posts[-6:]]
