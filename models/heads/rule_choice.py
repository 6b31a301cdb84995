"""Chooses which of a label's rules some words break. The heads score only the label."""

import tomllib
from functools import cache
from pathlib import Path

import numpy as np

from models.heads.examples import embed_texts, fit_ridge, pool_states
from models.policy import Policy, Rule, load_policy
from models.text.encoder import Floats


def fitting_rule(policy: Policy, label: str, text: str, states: Floats | None = None) -> Rule:
    """`states` are the actor's encoder's for the text, if they are at hand."""
    rules = policy.rules_of(label)
    rules = [rule for rule in rules if _examples(rule)] or rules
    if len(rules) == 1:
        return rules[0]
    scores = (embed_texts([text])[0] if states is None else pool_states(states)) @ _weights(tuple(rules))
    return rules[int(scores.argmax())]


@cache
def _weights(rules: tuple[Rule, ...]) -> Floats:
    """Ridge regression from the embedding of each example to its rule."""
    examples = [_examples(rule) or [rule.text] for rule in rules]
    targets = np.repeat(np.eye(len(rules)), list(map(len, examples)), axis=0)
    return fit_ridge(embed_texts([text for own in examples for text in own]), targets - targets.mean(axis=0))


@cache
def _examples(rule: Rule) -> list[str]:
    """An operator's own rule has only its wording."""
    built_in = tomllib.loads(Path(__file__).with_name("rule_examples.toml").read_text(encoding="utf-8"))
    is_built_in = load_policy().rules.get(rule.id) == rule
    return list(built_in.get(rule.id, [rule.text])) if is_built_in else [rule.text]
