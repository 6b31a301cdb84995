import itertools
import threading

from models import parallel
from models.parallel import PREFETCH, parallel_map


def test_every_core_works_at_once_and_the_order_is_kept(monkeypatch):
    monkeypatch.setattr(parallel, "cores", lambda: 3)
    together = threading.Barrier(3, timeout=60)

    def double(number):
        together.wait()
        return 2 * number

    assert list(parallel_map(double, range(90))) == list(range(0, 180, 2))


def test_it_stays_a_bounded_distance_ahead_of_its_reader():
    endless = itertools.count()
    assert next(parallel_map(str, endless)) == "0"
    assert next(endless) <= parallel.cores() + PREFETCH + 1
