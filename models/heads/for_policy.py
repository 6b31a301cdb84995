"""Fits a head's outputs to the labels of a policy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from models.heads.head import WEIGHTS, Head, Spans
from models.heads.scorer import ENGLISH
from models.policy import Policy, added_labels
from models.text.encoder import Floats

_NEWER_LABELS = ("spam", "scam")  # Heads that were trained on an earlier release have no output for these.


def head_for_policy(role: str, head: Head, policy: Policy) -> Head:
    """Hide the outputs whose names the operator has redefined, and add the built-in ones that it lacks."""
    own = added_labels(policy)
    head = head.without_outputs(own)
    missing = [name for name in _NEWER_LABELS if name in policy.labels.keys() - own - {*head.labels}]
    if not missing or role == "english":  # That head never scores them.
        return head
    outputs = sorted([*head.meta.outputs, *missing], key=lambda name: name == ENGLISH)  # It must stay last.
    shipped = Head.load(WEIGHTS / f"{role}.safetensors")
    return _SupplementedHead(replace(head.meta, outputs=tuple(outputs)), head.tensors, head, shipped)


@dataclass(frozen=True)
class _SupplementedHead(Head):
    """Takes from the shipped network the outputs that an older one lacks. Both read the same states.

    The older network cannot simply be replaced, because its adapters were fitted to its logits.
    """

    older: Head
    shipped: Head

    @cached_property
    def _columns(self) -> list[int]:
        return list(map((*self.older.meta.outputs, *self.shipped.meta.outputs).index, self.meta.outputs))

    def span_logits(self, states: Floats, spans: Spans) -> Floats:
        both = np.hstack([head.span_logits(states, spans) for head in (self.older, self.shipped)])
        return both[:, self._columns]
