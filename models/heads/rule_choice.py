"""Chooses which of a label's rules some words break. The heads score only the label."""

from functools import cache

import numpy as np
from safetensors.numpy import load_file

from models.heads.examples import fit_ridge
from models.heads.head import WEIGHTS
from models.policy import Policy, Rule, load_policy
from models.text.embedder import embed, mean_pool
from models.text.encoder import MPNET, Floats

RULE_EXAMPLES = WEIGHTS / "rules.safetensors"


def fitting_rule(policy: Policy, label: str, text: str, states: Floats | None = None) -> Rule:
    """`states` are the actor's encoder's for the text, if they are at hand."""
    rules = policy.rules_of(label)
    rules = [rule for rule in rules if len(_examples(rule))] or rules
    if len(rules) == 1:
        return rules[0]
    words = embed([text], MPNET)[0] if states is None else mean_pool([states], MPNET)
    return rules[int(np.argmax(words @ _weights(tuple(rules))))]


@cache
def _weights(rules: tuple[Rule, ...]) -> Floats:
    """Ridge regression from the embedding of each example to its rule."""
    examples = [own if len(own := _examples(rule)) else embed([rule.text], MPNET) for rule in rules]
    targets = np.repeat(np.eye(len(rules)), list(map(len, examples)), axis=0)
    return fit_ridge(np.vstack(examples), targets - targets.mean(axis=0))


@cache
def _examples(rule: Rule) -> Floats:
    """The embeddings of a built-in rule's examples. An operator's own rule has only its wording."""
    if load_policy().rules.get(rule.id) != rule:
        return embed([rule.text], MPNET)
    return np.asarray(load_file(RULE_EXAMPLES)[rule.id], np.float32)
