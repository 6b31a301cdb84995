import pytest

from streams.sources.scope import IN_FLIGHT_S, Scope, sampled
from tests.support import make_post

MEMBER = "did:plc:member"
THEIRS = f"at://{MEMBER}/app.bsky.feed.post/1"


@pytest.mark.parametrize(
    "fields",
    [{"did": MEMBER}, {"parent": THEIRS}, {"root": THEIRS}, {"quote": THEIRS}, {"mentions": (MEMBER,)}],
)
def test_members_take_in_whoever_addresses_them(fields):
    assert Scope(members=[MEMBER]).admits(make_post(**fields))
    assert not Scope(members=[MEMBER[:-1]]).admits(make_post(**fields))


@pytest.mark.parametrize(
    ("declared", "inside"),
    [(("pt",), True), (("en", "PT-br"), True), (("zh-Hant",), True), (("zh", "pts"), False), ((), False)],
)
def test_a_language_takes_in_its_regions(declared, inside):
    assert Scope(langs=["pt", "zh-hant"]).admits(make_post(langs=declared)) == inside


@pytest.mark.parametrize("narrowed", [{"members": [MEMBER]}, {"langs": ["pt"]}, {"sample": 1e-9}])
def test_an_edit_does_not_take_a_judged_post_out_of_scope_nor_bring_another_in(narrowed):
    scope = Scope(**narrowed, was_judged=lambda uri: uri == "judged")
    edits = {uri: make_post(uri=uri, edited=True) for uri in ("judged", "other")}
    assert [uri for uri, post in edits.items() if scope.admits(post)] == ["judged"]


def test_the_audit_sample_is_independent_of_the_scopes():
    posts = [make_post(str(number)) for number in range(10_000)]
    scope = Scope(sample=0.2)
    kept = [post for post in posts if scope.admits(post)]
    assert len(kept) == pytest.approx(2000, rel=0.1)
    assert sum(sampled(post.uri, 0.2, "audit") for post in kept) == pytest.approx(400, rel=0.2)
    assert all(sampled(post.uri, 1, "audit") and not sampled(post.uri, 0, "audit") for post in posts)


def test_deletes_get_tombstones_under_a_wider_sample_while_its_posts_may_be_in_the_pipeline(database):
    def share(scope, now):
        return sum(scope.may_have_sampled(f"{THEIRS}{number}", now) for number in range(2000)) / 2000

    Scope(sample=1).record_sample(database, 0)
    for restart in (100, 200):
        (scope := Scope(sample=0.01)).record_sample(database, restart)
        assert share(scope, restart) == 1
    assert 0 < share(scope, 100 + IN_FLIGHT_S) < 0.02
