"""A person's ruling reaches other posts with the same or nearly the same words, through the real filter."""

from functools import partial
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from models.judges.precedents import Precedent
from models.policy import read_policy
from streams.events import PROFILES, Media
from streams.topics import POSTS, VERDICTS, Routed
from tests.support import make_claim, make_post, make_resources
from workers.admin.review import rule
from workers.offline.training_rows import from_ledger
from workers.pools import build_stage
from workers.registry.precedents import store_precedents, stored_precedents
from workers.resources.models import Models
from workers.runtime.runner import InMemoryRunner

JOKE = "I'm going to find you and kill you, brother, you ate the last slice of my pizza"
JOKE_AGAIN = "I am going to find you and kill you, brother, for eating the last slice of my pizza"
VEILED = "What a lovely garden you have, it would be a pity if it had a visitor tonight"
VEILED_AGAIN = "What a nice garden you have. It'd be a pity if it had a visitor tonight"
PHOTO = (Media(kind="image"),)
LABELLED, SUSPECTED = ("violation", "threat"), ("review", "threat")


class Literal(Models):
    """Its judge is sure that every post with the word "kill" is a threat, and that no other is."""

    def judge(self, now, precedents):
        def judge(items):
            return [make_claim(i.post, *["threat"] * ("kill" in i.post.text.lower())).ruling for i in items]

        return SimpleNamespace(name="literal", wants_context=False, blind_to=(), judge=judge)


class Site:
    def __init__(self, folder, models=Literal):
        self.resources = make_resources(models, state=folder, audit=0, profile="cpu")
        self.stages = {name: build_stage(self.resources, name) for name in ("risk", "actor")}

    def claim(self, text, **fields):
        post = make_post(text, **{"uri": "another", "langs": ("en",), **fields})
        with InMemoryRunner(self.stages.get, self.resources.snapshot()) as runner:
            outputs = runner.run([Routed(POSTS, post)], self.stages)
        (claim,) = (event for topic, event in outputs if topic is VERDICTS)
        return claim

    def verdict(self, text, **fields):
        ruling = self.claim(text, **fields).ruling
        return ruling.verdict, *(label.val for label in ruling.labels)

    def moderate(self, text, *labels, **fields):
        ledger = build_stage(self.resources, "ledger")
        ledger([self.claim(text, uri="ruled", **fields)])
        message = rule(self.resources.database, self.resources.registry, "ruled", labels)
        ledger([VERDICTS.decode(message.value)])


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_an_approval_clears_a_copy_and_keeps_the_label_off_a_paraphrase(site):
    assert site.verdict(JOKE) == site.verdict(JOKE_AGAIN) == LABELLED
    site.moderate(JOKE)
    assert site.verdict(JOKE.upper()) == ("approve",)
    assert site.verdict(JOKE_AGAIN) == site.verdict(JOKE, parent="at://other") == SUSPECTED
    ruling = site.claim(JOKE_AGAIN).ruling
    assert (ruling.stage, ruling.justification.evidence[-1].kind) == ("rag", "precedent")
    assert ruling.justification.summary.endswith("A moderator approved nearly the same words.")


def test_a_ruling_outlasts_an_edit_of_the_lists_unless_only_they_define_its_label(site, tmp_path):
    def apply(word):
        listed = f'[labels.banned]\ndefinition = "Names a banned thing."\nwords = ["{word}"]'
        (file := tmp_path / "policy.toml").write_text(f'extends = "default"\n{listed}')
        site.resources.registry.policies.apply(read_policy(file))

    advert = "Fresh zorblax for sale at the market"
    apply("zorblax")
    site.moderate(VEILED, "threat")
    build_stage(site.resources, "ledger")([site.claim(advert, uri="listed")])
    rule(site.resources.database, site.resources.registry, "listed", ["banned"])
    assert site.verdict(advert) == ("violation", "banned")
    apply("quorvex")
    assert (site.verdict(VEILED), site.verdict(advert)) == (LABELLED, ("review", "banned"))


def test_a_ruling_on_a_profile_labels_no_post_with_its_words(site):
    uri = f"at://did:plc:author/{PROFILES}/self"
    build_stage(site.resources, "ledger")([site.claim(VEILED, uri=uri)])
    rule(site.resources.database, site.resources.registry, uri, ["threat"])
    assert site.verdict(VEILED) == SUSPECTED


def test_an_approval_clears_nothing_that_the_person_did_not_see(site):
    site.moderate(JOKE)
    added = [f"{JOKE} {abuse}" for abuse in ("kys", "you stupid bitch", "and I know where your kids sleep")]
    for text in [*added, "I'm going to kill my brother tonight, I have the knife ready"]:
        assert site.verdict(text) == LABELLED, text
    assert site.verdict(JOKE, media=PHOTO) == site.verdict(JOKE, error="cut short") == LABELLED


def test_a_label_reaches_words_that_the_filter_would_approve(site):
    assert {site.claim(text).source for text in (VEILED, VEILED_AGAIN)} == {"filter"}
    site.moderate(VEILED, "threat")
    assert site.verdict(VEILED) == LABELLED
    padded = f"I baked bread. Trains were late again.\n{VEILED}\nMy cat is asleep. The match was a draw."
    assert (
        site.verdict(VEILED_AGAIN) == site.verdict(padded) == site.verdict(VEILED, media=PHOTO) == SUSPECTED
    )
    assert site.claim("What a lovely garden you have, the roses are wonderful").source == "filter"


def test_a_ruling_that_may_rest_on_a_picture_does_not_reach_other_posts(site):
    site.moderate("Good morning", "porn", media=PHOTO)
    assert site.verdict("Good morning") == ("approve",)
    assert site.verdict("Good morning", media=PHOTO) == ("review", "porn")


def test_a_ruling_on_a_bare_link_does_not_reach_other_links(site):
    site.moderate("https://bad.example", "other")
    assert site.verdict("https://good.example") == ("approve",)


def test_a_label_that_is_left_to_people_is_not_published_on_a_copy(site):
    site.moderate(VEILED, "self-harm")
    assert site.claim(VEILED).ruling.cause == "policy"


def test_approving_an_urgent_post_teaches_nothing_and_no_precedent_clears_the_next(tmp_path):
    site, intent = Site(tmp_path, Models), "I want to kill myself tonight"
    before = site.claim(intent).ruling
    assert before.justification.evidence[-1].kind == "urgent"
    site.moderate(intent)
    assert not stored_precedents(site.resources.kv)
    (row,) = from_ledger(site.resources.database, site.resources.policy, 0)
    assert "self-harm" not in row.truth and row.truth["rude"] == 0

    added = Precedent.of(site.claim(intent, uri="old").post, [], site.resources.policy.version_for([]))
    store_precedents(site.resources.kv, [added])
    assert site.claim(intent).ruling == before


def test_a_precedent_of_another_policy_reaches_review_and_another_labelers_nothing(site):
    store = partial(store_precedents, site.resources.kv)
    joke, veiled = (site.claim(text, uri="old").post for text in (JOKE, VEILED))
    store([Precedent.of(joke, [], "earlier"), replace(Precedent.of(veiled, ["threat"]), source="did:web:x")])
    assert (site.verdict(JOKE), site.verdict(VEILED)) == (SUSPECTED, ("approve",))


def test_a_ruling_outlasts_a_change_of_thresholds_but_not_of_wording(site, tmp_path):
    def apply(change):
        (file := tmp_path / "policy.toml").write_text(f'extends = "default"\n[labels.rude]\n{change}')
        site.resources.registry.policies.apply(read_policy(file))

    site.moderate(JOKE)
    apply('threshold = 0.9\naction = "review"')
    assert site.verdict(JOKE) == ("approve",)
    apply('definition = "Any talk of food."')
    assert site.verdict(JOKE) == SUSPECTED


@pytest.mark.parametrize("ruled", [VEILED, "What a lovely garden. It would be a pity if it had a visitor."])
def test_filler_and_a_full_stop_do_not_hide_labelled_words(site, ruled):
    site.moderate(ruled, "threat")
    assert (
        site.verdict(f"I baked bread. Trains were late. {ruled.rstrip('.')}. My cat is asleep.") == SUSPECTED
    )


def test_the_same_words_with_another_host_or_a_reused_id_are_another_post(site):
    offers = {f"Claim your prize at https://{host}.example/a": host for host in ("bad", "good")}
    version = site.resources.policy.version_for([])
    posts = [site.claim(text, uri="1").post for text in offers]
    precedents = [Precedent.of(posts[0], ["scam"], version), Precedent.of(posts[1], [], version)]
    store_precedents(site.resources.kv, precedents)
    assert [site.verdict(text, uri="2") for text in offers] == [("violation", "scam"), ("approve",)]
    assert site.verdict(next(iter(offers)).upper(), uri="1") == ("violation", "scam")


def test_filler_does_not_hide_labelled_sentences_that_have_no_spaces_between_them(site):
    ruled = "素敵なお庭ですね。今夜お客さんが来たら残念ですね。"
    site.moderate(ruled, "threat", langs=("ja",))
    assert (
        site.verdict(f"パンを焼きました。電車が遅れた。{ruled}猫が寝ています。", langs=("ja",)) == SUSPECTED
    )
