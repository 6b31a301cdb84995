from hypothesis import given
from hypothesis import strategies as st

from models.engine.scheduler import Cost, Limits, Request, Scheduler

STOP = 0


def waiting(scheduler, length, max_tokens):
    request = Request((), [1] * length, max_tokens=max_tokens)
    scheduler.add(request, Cost(length, length + max_tokens))
    return request


@given(
    st.lists(st.tuples(st.integers(1, 60), st.integers(1, 6), st.integers(0, 8)), max_size=20),
    st.builds(Limits, st.integers(1, 100), st.integers(1, 300), st.integers(1, 6)),
)
def test_every_request_finishes_once_in_turn_and_within_the_limits(jobs, limits):
    scheduler = Scheduler(limits, {STOP})
    stops_after = {waiting(scheduler, length, most): stop for length, most, stop in jobs}
    started, finished = [], []
    while not scheduler.idle:
        admitted, running = scheduler.admit(), scheduler.running
        started += admitted
        assert 1 <= len(running) <= limits.rows
        assert len(admitted) <= 1 or sum(len(r.tokens) for r in admitted) <= limits.max_num_batched_tokens
        width = max(len(r.tokens) + r.max_tokens for r in running)
        assert len(running) == 1 or len(running) * width <= limits.cache_tokens
        step = admitted or running
        finished += scheduler.record(step, [[STOP if len(r.output) == stops_after[r] else 7] for r in step])

    assert started == list(stops_after)
    assert sorted(finished, key=started.index) == started
    assert all(r.output == [7] * min(stop, r.max_tokens) for r, stop in stops_after.items())


def test_a_freed_row_is_filled_while_the_others_go_on():
    scheduler = Scheduler(Limits(100, 100, rows=2), {STOP})
    short, long, late = (waiting(scheduler, 5, 9) for _ in range(3))

    assert scheduler.admit() == [short, long]
    assert scheduler.record([short, long], [[STOP], [7]]) == [short]
    assert scheduler.admit() == [late]
    assert scheduler.running == [long, late]


def test_only_one_pass_is_prepared_ahead():
    scheduler = Scheduler(Limits(10, 100, 100), {STOP})
    waiting(scheduler, 6, 0)
    assert scheduler.wants_more
    waiting(scheduler, 6, 0)
    assert not scheduler.wants_more
