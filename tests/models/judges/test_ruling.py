from hypothesis import given
from hypothesis import strategies as st

from models.judges.ruling import Finding, apply_actions, build_ruling
from models.policy import DEFAULT_POLICY, parse_policy
from streams.events import Justification
from tests.support import make_claim, make_post

POLICY = parse_policy(
    DEFAULT_POLICY.read_text()
    .replace("[labels.rude]\n", '[labels.rude]\naction = "review"\n')
    .replace("[labels.nudity]\n", '[labels.nudity]\naction = "off"\n')
)
FOUND = st.dictionaries(st.sampled_from(["threat", "porn", "rude", "self-harm", "nudity"]), st.booleans())


def rule(found, cause=None):
    """`found` says for each label whether it is certain."""
    findings = [Finding(label, 0.9, sure, Justification(summary=label)) for label, sure in found.items()]
    return build_ruling(POLICY, findings, stage="lite", score=0.9, cause=cause)


def outcome(ruling):
    urgent = sum(each.kind == "urgent" for each in ruling.justification.evidence)
    return ruling.verdict, ruling.cause, [label.val for label in ruling.labels], urgent


def test_each_action():
    assert outcome(rule({"threat": True, "porn": False})) == ("violation", None, ["threat"], 0)
    assert outcome(rule({"rude": True})) == ("review", "policy", ["rude"], 0)
    assert outcome(rule({"rude": False})) == ("review", "unsure", ["rude"], 0)
    assert outcome(rule({"nudity": True})) == ("approve", None, [], 0)
    assert outcome(rule({"self-harm": True})) == ("review", "policy", ["self-harm"], 1)
    assert outcome(rule({"self-harm": False})) == ("review", "unsure", ["self-harm"], 1)
    assert outcome(rule({"self-harm": True, "threat": True})) == ("violation", None, ["threat"], 1)


@given(FOUND, st.sampled_from([None, "unreadable", "unjudged"]))
def test_no_mix_of_findings_publishes_a_held_label_sheds_another_or_hides_intent(found, cause):
    ruling = rule(found, cause)
    verdict, _, labels, urgent = outcome(ruling)
    earned = [label for label, sure in found.items() if sure and label in ("threat", "porn")]
    assert (labels if verdict == "violation" else []) == earned
    assert (verdict == "approve") == (not cause and found.keys() <= {"nudity"})
    assert urgent == ("self-harm" in found)
    assert apply_actions(POLICY, ruling) == ruling


@given(FOUND.filter(len), st.sampled_from(["violation", "review"]))
def test_a_ruling_made_elsewhere_gets_the_same_outcome(found, verdict):
    foreign = make_claim(make_post(), *found, verdict=verdict).ruling
    ours = rule(dict.fromkeys(found, verdict == "violation"))
    assert outcome(apply_actions(POLICY, foreign)) == outcome(ours)
