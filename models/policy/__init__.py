"""The policy: its data, and how it is read from a file."""

from models.policy.data import (
    Action,
    Classifier,
    Detail,
    ExactRules,
    Examples,
    LabelName,
    LabelPolicy,
    Policy,
    Rule,
    Strikes,
)
from models.policy.file import (
    DEFAULT_POLICY,
    PolicyFile,
    added_labels,
    load_policy,
    parse_policy,
    read_policy,
)

__all__ = [
    "DEFAULT_POLICY",
    "Action",
    "Classifier",
    "Detail",
    "ExactRules",
    "Examples",
    "LabelName",
    "LabelPolicy",
    "Policy",
    "PolicyFile",
    "Rule",
    "Strikes",
    "added_labels",
    "load_policy",
    "parse_policy",
    "read_policy",
]
