import numpy as np
import pytest
from msgspec.structs import replace

from models.heads.for_policy import head_for_policy
from models.heads.head import Head, load_heads
from models.heads.risk import RiskFilter
from models.judges.base import Item
from models.judges.classifier import ClassifierJudge
from models.policy import LabelPolicy, Policy, load_policy
from models.text.encoder import Window
from tests.support import make_post

SHIPPED = load_heads()


def older(head):
    """A head as an earlier release trained it: with other weights, and no output for spam or scams."""
    kept = [at for at, name in enumerate(head.meta.outputs) if name not in ("spam", "scam")]
    tensors = {
        name: tensor[kept] if name.startswith(("out.", "attention.", "votes.")) else tensor
        for name, tensor in head.tensors.items()
        if not name.startswith("ngram")
    }
    tensors["out.bias"] = tensors["out.bias"] - 0.5
    return Head(replace(head.meta, outputs=tuple(head.meta.outputs[at] for at in kept)), tensors)


@pytest.mark.parametrize("role", ["filter", "multilingual"])
def test_an_older_head_keeps_its_scores_and_takes_the_new_labels_from_the_shipped_one(role):
    shipped, old = SHIPPED[role], older(SHIPPED[role])
    head = head_for_policy(role, old, load_policy())
    states = np.random.default_rng(0).normal(size=(5, len(old.tensors["centre"]))).astype(np.float32)
    window = Window("some words", [], states)
    found, of_old, of_shipped = (each.by_output(each.logits(window)) for each in (head, old, shipped))
    assert found == of_shipped | of_old != of_shipped
    assert (head.name, head.meta.outputs) == (old.name, shipped.meta.outputs)


def test_a_label_that_the_operator_defined_is_not_taken_from_the_shipped_head():
    policy = Policy(load_policy().labels | {"spam": LabelPolicy("Recipes for tinned ham.")}, {})
    labels = head_for_policy("filter", older(SHIPPED["filter"]), policy).labels
    assert "scam" in labels and "spam" not in labels


def test_a_scam_is_labelled_under_older_heads():
    heads = {role: older(head) for role, head in SHIPPED.items()}
    post = make_post("Your account will be closed today. Confirm your password and card number to keep it.")
    assert RiskFilter(load_policy(), heads["filter"]).assess([post])[0].escalate
    (ruling,) = ClassifierJudge(load_policy(), heads).judge([Item(post)])
    assert "scam" in [label.val for label in ruling.labels]
