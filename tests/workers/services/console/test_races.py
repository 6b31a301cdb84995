"""Reviewers who act at the same moment, on two replicas of the console over PostgreSQL."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from streams.storage.database import Database
from tests.reviewing import doubt, post, serving, text_of
from tests.support import make_resources

ROUNDS = 12

pytestmark = pytest.mark.parametrize("database", ["postgres"], indirect=True)


@pytest.fixture
def team(tmp_path, database):
    """A site, and two reviewers who each use another replica."""
    first, second = (make_resources(state=tmp_path) for _ in range(2))
    first.database, second.database = database, Database(database.engine.url.render_as_string())
    with serving(first) as site, serving(second) as other:
        yield site, [site.reviewer("ada"), other.reviewer("bo")]
    second.database.engine.dispose()


def together(act, *arguments):
    barrier = threading.Barrier(2)
    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(lambda *own: (barrier.wait(), act(*own))[1], *arguments))


def test_reviewers_who_save_together_are_never_given_the_same_post(team):
    site, reviewers = team
    site.enter(*(doubt(post(str(number)), "rude") for number in range(2 * ROUNDS)))
    pages, given = together(lambda reviewer: reviewer.get("/next"), reviewers), []
    for _ in range(ROUNDS):
        given += [page.url.params["uri"] for page in pages]
        pages = together(lambda reviewer, page: reviewer.decide(page), reviewers, pages)
    assert len(set(given)) == 2 * ROUNDS


def test_of_two_simultaneous_rulings_on_a_post_one_is_saved_and_the_other_is_warned(team):
    site, reviewers = team
    posts, saved = [post(str(number)) for number in range(ROUNDS)], []
    site.enter(*(doubt(each, "rude") for each in posts))
    for each in posts:
        pages = [reviewer.open(each) for reviewer in reviewers]
        answers = together(lambda who, page, val: who.decide(page, val), reviewers, pages, ("rude", "threat"))
        assert sorted(answer.status_code for answer in answers) == [200, 409]
        name, val, refused = ("ada", "rude", 1) if answers[0].is_success else ("bo", "threat", 0)
        assert f"{name} labelled {val}" in text_of(answers[refused])
        saved.append(val)
    site.apply(ROUNDS)
    assert [site.decision(each).labels[0].val for each in posts] == saved
    assert sorted(site.precedents()) == sorted((val,) for val in saved)
