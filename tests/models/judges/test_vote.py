from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from models.heads.adapter import Score
from models.heads.features import ScoredWindow
from models.judges.base import Item
from models.judges.precedents import Precedent, Precedents
from models.judges.vote import PrecedentVote
from models.policy import LabelPolicy, load_policy
from streams.events import Media
from tests.models.judges.fakes import embedding
from tests.support import make_claim, make_post

NEAR, FAR = embedding(1, 0.1), embedding(1, 1)
FILTER = SimpleNamespace(
    score_windows=lambda texts: [[ScoredWindow(None, {"rude": Score(5 if "dimwit" in texts[0] else -5)})]]
)


def rule(votes, verdict="review", borrowed=(), label="rude", policy=None, **fields):
    post, precedents = make_post(embedding=embedding(1), **fields), Precedents()
    for number, (vector, labels) in enumerate(votes):
        case = Precedent.of(make_post(f"case {number}", embedding=vector), labels)
        precedents.put(replace(case, **dict(borrowed)))
    first = make_claim(post, label, verdict=verdict).ruling
    judge = SimpleNamespace(name="heads", wants_context=False, blind_to=(), judge=lambda items: [first])
    return first, PrecedentVote(judge, precedents, policy or load_policy(), FILTER).judge([Item(post)])[0]


@pytest.mark.parametrize(
    ("votes", "verdict", "labels"),
    [
        ([(NEAR, ["rude"]), (NEAR, ["rude", "threat"]), (FAR, [])], "violation", ["rude"]),
        ([(NEAR, []), (NEAR, []), (FAR, ["rude"])], "approve", []),
    ],
)
def test_close_precedents_that_agree_settle_a_doubt(votes, verdict, labels):
    first, ruling = rule(votes)
    assert (ruling.verdict, ruling.cause, ruling.stage) == (verdict, None, "rag")
    assert [label.val for label in ruling.labels] == labels
    assert (ruling.score > first.score) == bool(labels)
    assert [evidence.kind for evidence in ruling.justification.evidence] == ["precedent"] * 2


@pytest.mark.parametrize(
    ("votes", "fields"),
    [
        ([], {}),
        ([(FAR, ["rude"])] * 3, {}),
        ([(NEAR, ["rude"]), (NEAR, [])], {}),
        ([(NEAR, ["threat"])], {}),
        ([(NEAR, ["rude"])], {"borrowed": {"source": "authors"}}),
        ([(NEAR, ["rude"])], {"borrowed": {"expires_at": 1}}),
        ([(NEAR, [])], {"verdict": "violation"}),
        ([(NEAR, [])], {"media": (Media(kind="image"),)}),
        ([(NEAR, [])], {"text": "case 0, dimwit"}),
        ([(NEAR, [])], {"text": "case 0 and a good many more words"}),
        ([(NEAR, [])], {"error": "cut short"}),
    ],
)
def test_any_other_ruling_stands(votes, fields):
    first, ruling = rule(votes, **fields)
    assert ruling == first


def test_safe_precedents_cannot_clear_an_urgent_post():
    first, ruling = rule([(NEAR, [])], label="self-harm")
    assert ruling == first


def test_precedents_cannot_publish_a_label_that_is_left_to_people():
    _, ruling = rule([(NEAR, ["self-harm"])], label="self-harm")
    assert (ruling.verdict, ruling.cause, ruling.stage) == ("review", "policy", "rag")


def test_likeness_alone_does_not_publish_an_added_label():
    policy = load_policy()
    policy = replace(policy, labels=policy.labels | {"scalping": LabelPolicy("Resells tickets for profit.")})
    first, ruling = rule([(NEAR, ["scalping"])], label="scalping", policy=policy)
    assert ruling == first
