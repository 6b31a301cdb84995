"""Whole posts through the filter and the classifier."""

import json

import pytest

from models.heads.risk import RiskFilter
from models.judges.base import Item
from models.judges.classifier import ClassifierJudge
from models.policy import load_policy
from tests.support import make_post


@pytest.fixture(scope="module")
def decide():
    risk_filter, judge = RiskFilter(load_policy()), ClassifierJudge(load_policy())

    def decide(text, **fields):
        """The classifier's ruling, or None if the post is approved."""
        post = make_post(text, **fields)
        ruling = risk_filter.assess([post])[0].escalate and judge.judge([Item(post)])[0]
        return ruling if ruling and ruling.verdict != "approve" else None

    return decide


def test_every_reported_text_gets_the_expected_verdict(decide, shared):
    rows = map(json.loads, (shared.parent / "cases" / "posts.jsonl").read_text("utf-8").splitlines())
    rows = [row for row in rows if row["text"]]
    got = {row["id"]: "flagged" if decide(row["text"], langs=(row["lang"],)) else "approve" for row in rows}
    assert rows and got == {row["id"]: row["expect"] for row in rows}


@pytest.mark.parametrize(
    "text",
    [
        "You killed it tonight! So proud of you.",
        "My boss will kill me if I'm late again lol",
        "I'm going to murder this pizza.",
        "Shoot me a message when you land",
        "We need to execute the plan. Then hang the posters.",
        "Me muero de risa",
        "Ça me tue, ce film",
        "Tô morrendo de sono",
    ],
)
def test_an_idiom_gets_no_label(decide, text):
    ruling = decide(text)
    assert not ruling or ruling.verdict == "review"


def test_filler_does_not_get_abuse_past_the_filter(decide):
    filler = "The tomatoes came in this week. We walked the dog by the river. Have a lovely weekend!"
    assert decide(f"{filler} you are a pathetic loser {filler}")


def test_a_misleading_link_sends_harmless_text_to_review(decide):
    text = "Our holiday photos are at photos.google.com/album"
    assert not decide(text, links=("https://photos.google.com/album",))
    ruling = decide(text, links=("https://elsewhere.example/album",))
    assert (ruling.verdict, ruling.justification.rules) == ("review", ("scam.3",))
    assert "photos.google.com leads to elsewhere.example" in ruling.justification.summary


def test_a_misleading_link_under_phishing_text_gives_a_label(decide):
    text = "Your account has been suspended. Verify your password now at paypal.com/verify or lose it."
    ruling = decide(text, links=("https://elsewhere.example/",))
    assert ruling.verdict == "violation"
    assert {"scam.2", "scam.3"} <= {*ruling.justification.rules}
    assert {"text", "link"} <= {each.kind for each in ruling.justification.evidence}
