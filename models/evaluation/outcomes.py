"""A post's labels in a data set, and the pipeline's decision on it."""

from dataclasses import dataclass
from typing import NamedTuple

from streams.events import Decision


def is_flagged(decision: Decision | None) -> bool:
    """Whether a judge found a violation, even if the policy sent it to review instead of labelling it."""
    return decision is not None and (decision.verdict == "violation" or decision.cause == "policy")


@dataclass(frozen=True, kw_only=True)
class GroundTruth:
    uri: str
    text: str = ""
    labels: frozenset[str] = frozenset()
    known: frozenset[str] | None = None  # The labels that were annotated. None means all of them.
    unsafe: bool = False  # It breaks some rule that the data set does not name.
    events: tuple[str, ...] = ()  # What its media show, one sentence each.
    violations: tuple[str, ...] = ()  # What its media show that breaks a rule.

    def has(self, label: str) -> bool | None:
        if label in self.labels:
            return True
        return False if self.known is None or label in self.known else None

    def breaks(self, labels: frozenset[str]) -> bool | None:
        """Whether any of a policy's labels applies. None if that is not known."""
        if self.unsafe or self.labels & labels:
            return True
        return False if not self.labels and (self.known is None or self.known & labels) else None


class Prediction(NamedTuple):
    example: GroundTruth
    decision: Decision | None
    passed: bool | None = None  # Whether the filter escalated it. None if the filter never saw it.

    @property
    def score(self) -> float:
        if self.decision and self.decision.score is not None:
            return self.decision.score
        return float(is_flagged(self.decision))

    @property
    def label_scores(self) -> dict[str, float]:
        """The score of each label that is applied or suspected."""
        return {label.val: label.score for label in self.decision.labels} if self.decision else {}
