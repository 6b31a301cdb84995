"""Each of the checker's properties can fail."""

import pytest

from tests.chaos.checker import Outcome, Truth, check

PLAIN, GONE, RULED, SPAM = (f"at://did:plc:a/posts/{name}" for name in ("plain", "gone", "ruled", "spam"))


def decision(uri, *labels, stage="lite"):
    verdict, scored = "violation" if labels else "approve", [{"val": val} for val in labels]
    names = {"id": f"id-{uri}", "uri": uri, "cid": "c", "revision": 1}
    return names | {"verdict": verdict, "cause": None, "stage": stage, "labels": scored}


def label(uri, val, revision=1, neg=False):
    return {"uri": uri, "cid": "c", "val": val, "revision": revision, "neg": neg}


TRUTHS = {
    PLAIN: Truth(["c"]),
    GONE: Truth(["c"], deleted=True),
    RULED: Truth(["older", "c"], ruling=set()),
    SPAM: Truth(["c", "harmless"], earned={"scam"}),
}


def sound():
    ledger = [decision(PLAIN, "rude"), decision(RULED, stage="human"), decision(SPAM, "scam")]
    labels = [label(GONE, "rude", 2, neg=True), label(GONE, "rude"), label(PLAIN, "rude")]
    return Outcome(
        labels=[*labels, *labels, label(SPAM, "scam")],
        justifications=[decision(GONE, "rude"), *ledger, *ledger],
        ledger={each["uri"]: each for each in ledger},
        judged={uri: set(truth.cids) for uri, truth in TRUTHS.items()},
        archived={PLAIN},
        dead_letters=[],
    )


HARMS = {
    "no post is lost": lambda o: o.justifications.append(decision(PLAIN) | {"cid": "old", "revision": 2}),
    "every version is judged": lambda o: o.judged[RULED].remove("older"),
    "no post is given up": lambda o: o.dead_letters.append(PLAIN),
    "no two decisions have one id": lambda o: o.justifications.append(decision(GONE, "threat")),
    "no two decisions have one revision": lambda o: o.justifications.append(decision(GONE) | {"id": "x"}),
    "no two labels have one revision": lambda o: o.labels.append(label(GONE, "rude", neg=True)),
    "no deleted post has a label": lambda o: o.labels.append(label(GONE, "rude", 3)),
    "no deleted post is kept": lambda o: o.archived.add(GONE),
    "no label is against a person": lambda o: o.labels.append(label(RULED, "rude")),
    "no label is shed": lambda o: o.labels.pop(),
    "an account has exactly the labels that its strikes earn": lambda o: o.labels.append(
        label("did:plc:a", "rude")
    ),
    "the labels topic, folded, equals the ledger": lambda o: o.labels.append(label(PLAIN, "rude", 2, True)),
    "the last justification equals the ledger": lambda o: o.ledger.pop(RULED),
}


def test_repeats_and_disorder_break_nothing():
    assert check(TRUTHS, sound()) == {claim: set() for claim in HARMS}


@pytest.mark.parametrize("claim", HARMS)
def test_harm_is_found(claim):
    HARMS[claim](outcome := sound())
    assert check(TRUTHS, outcome)[claim]


def test_a_missing_label_on_an_account_is_found():
    (outcome := sound()).labels.append(label(SPAM, "rude"))
    assert check(TRUTHS, outcome)["an account has exactly the labels that its strikes earn"] == {"did:plc:a"}
