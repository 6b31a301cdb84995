"""Each of the checker's properties can fail."""

import pytest

from tests.chaos.checker import Outcome, Truth, check


def decision(uri, *labels, stage="lite"):
    verdict, scored = "violation" if labels else "approve", [{"val": val} for val in labels]
    names = {"id": f"id-{uri}", "uri": uri, "cid": "c", "revision": 1}
    return names | {"verdict": verdict, "cause": None, "stage": stage, "labels": scored}


def label(uri, val, revision=1, neg=False):
    return {"uri": uri, "cid": "c", "val": val, "revision": revision, "neg": neg}


TRUTHS = {
    "plain": Truth(["c"]),
    "gone": Truth(["c"], deleted=True),
    "ruled": Truth(["older", "c"], ruling=set()),
    "spam": Truth(["c", "harmless"], earned={"scam"}),
}


def sound():
    ledger = [decision("plain", "rude"), decision("ruled", stage="human"), decision("spam", "scam")]
    labels = [label("gone", "rude", 2, neg=True), label("gone", "rude"), label("plain", "rude")]
    return Outcome(
        labels=[*labels, *labels, label("spam", "scam")],
        justifications=[decision("gone", "rude"), *ledger, *ledger],
        ledger={each["uri"]: each for each in ledger},
        judged={uri: set(truth.cids) for uri, truth in TRUTHS.items()},
        archived={"plain"},
        dead_letters=[],
    )


HARMS = {
    "no post is lost": lambda o: o.justifications.append(decision("plain") | {"cid": "old", "revision": 2}),
    "every version is judged": lambda o: o.judged["ruled"].remove("older"),
    "no post is given up": lambda o: o.dead_letters.append("plain"),
    "no two decisions have one id": lambda o: o.justifications.append(decision("gone", "threat")),
    "no two decisions have one revision": lambda o: o.justifications.append(decision("gone") | {"id": "x"}),
    "no two labels have one revision": lambda o: o.labels.append(label("gone", "rude", neg=True)),
    "no deleted post has a label": lambda o: o.labels.append(label("gone", "rude", 3)),
    "no deleted post is kept": lambda o: o.archived.add("gone"),
    "no label is against a person": lambda o: o.labels.append(label("ruled", "rude")),
    "no label is shed": lambda o: o.labels.pop(),
    "the labels topic, folded, equals the ledger": lambda o: o.labels.append(label("plain", "rude", 2, True)),
    "the last justification equals the ledger": lambda o: o.ledger.pop("ruled"),
}


def test_repeats_and_disorder_break_nothing():
    assert check(TRUTHS, sound()) == {claim: set() for claim in HARMS}


@pytest.mark.parametrize("claim", HARMS)
def test_harm_is_found(claim):
    HARMS[claim](outcome := sound())
    assert check(TRUTHS, outcome)[claim]
