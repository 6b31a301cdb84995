import time
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given
from hypothesis import strategies as st

from models.engine.scheduler import Cost, Limits, Request, Scheduler
from models.engine.slots import SlotAllocator

STOP = 0


def new_scheduler(limits):
    return Scheduler(limits, SlotAllocator(limits.cache_tokens), {STOP})


def waiting(scheduler, length, max_tokens):
    request = Request((), [1] * length, max_tokens=max_tokens)
    scheduler.waiting.append((request, Cost(length, length + max_tokens)))
    return request


@given(
    st.lists(st.tuples(st.integers(1, 60), st.integers(1, 6), st.integers(0, 8)), max_size=20),
    st.builds(Limits, st.integers(1, 100), st.integers(1, 300), st.integers(1, 6)),
)
def test_every_request_finishes_in_turn_within_the_limits_and_in_slots_of_its_own(jobs, limits):
    scheduler = new_scheduler(limits)
    stops_after = {waiting(scheduler, length, most): stop for length, most, stop in jobs}
    started = []
    while batch := scheduler.next_batch():
        new = [request for request in batch if not request.output]
        started += new
        slots = [slot for request in scheduler.running for slot in request.slots]
        assert new in ([], batch)
        assert len(scheduler.running) <= limits.max_num_seqs
        assert len(new) <= 1 or sum(len(r.tokens) for r in new) <= limits.max_num_batched_tokens
        assert len(set(slots)) == len(slots) and max(slots) < limits.cache_tokens
        assert all(len(r.slots) == min(len(r.tokens) + r.max_tokens, limits.cache_tokens) for r in batch)
        scheduler.record(batch, [[STOP if len(r.output) == stops_after[r] else 7] for r in batch])

    assert started == list(stops_after)
    assert all(r.output == [7] * min(stop, r.max_tokens) for r, stop in stops_after.items())


def test_a_finished_request_is_replaced_while_the_others_go_on():
    scheduler = new_scheduler(Limits(100, 100, max_num_seqs=2))
    short, long, late = (waiting(scheduler, 5, 9) for _ in range(3))

    assert scheduler.next_batch() == [short, long]
    scheduler.record([short, long], [[STOP], [7]])
    assert scheduler.next_batch() == [late]
    assert scheduler.running == [long, late]


def test_only_one_prefill_is_prepared_ahead():
    scheduler = new_scheduler(Limits(10, 100, 100))
    waiting(scheduler, 6, 0)
    assert scheduler.wants_more
    waiting(scheduler, 6, 0)
    assert not scheduler.wants_more


def test_a_caller_with_a_backlog_cannot_starve_one_that_waits_but_verdicts_need_no_slots():
    allocator = SlotAllocator(10)
    held = [allocator.allocate(4, wait=False) for _ in range(2)]
    with ThreadPoolExecutor(1) as other:
        large = other.submit(allocator.allocate, 8, wait=True)
        while not allocator._waiting_threads:
            time.sleep(0.001)
        taken = [allocator.allocate(count, wait=False) for count in (2, 0)]
        for slots in held:
            allocator.free(slots)
    assert taken == [None, range(0)]
    assert large.result() == range(8)
