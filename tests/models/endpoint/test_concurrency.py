import pytest

from models.endpoint.concurrency import INITIAL, MOST, AdaptiveLimit


def settle(quick_up_to=MOST, refuses_over=MOST, demand=MOST):
    """The limits of the last rounds against a simulated server. Each round sends as much as is allowed."""
    limit, seen = AdaptiveLimit(), []
    for _ in range(200):
        sent = len(list(limit.admit(range(min(int(limit.limit), demand)), priority=0)))
        for number in range(sent):
            if number >= refuses_over:
                limit.overloaded()
            else:
                limit.answered(quickly=sent <= quick_up_to)
        for _ in range(sent):
            limit.release()
        seen.append(limit.limit)
    return seen[100:]


@pytest.mark.parametrize(
    ("server", "least", "most"),
    [
        ({}, MOST, MOST),
        ({"quick_up_to": 64}, INITIAL, 80),
        ({"quick_up_to": 0}, INITIAL, INITIAL),
        ({"refuses_over": 4}, 2, 6),
        ({"refuses_over": 100}, 50, 125),
        ({"refuses_over": 0}, 1, 1),
        ({"demand": 3}, INITIAL, INITIAL),
    ],
)
def test_the_limit_settles_near_what_the_server_bears(server, least, most):
    limits = settle(**server)
    assert least <= min(limits) <= max(limits) <= most
    assert max(limits) >= 0.8 * most
