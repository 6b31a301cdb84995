"""What a data set says of a post, and what the pipeline made of it."""

from dataclasses import dataclass

from streams.events import Decision


@dataclass(frozen=True, kw_only=True)
class GroundTruth:
    uri: str
    text: str = ""
    labels: frozenset[str] = frozenset()
    known: frozenset[str] | None = None  # None stands for all labels, and none for an unlabelled post.
    unsafe: bool = False  # It breaks some rule that the data set does not name.
    events: tuple[str, ...] = ()  # What its media show, a sentence each,
    violations: tuple[str, ...] = ()  # and likewise what they show that breaks a rule.

    def has(self, label: str) -> bool | None:
        if label in self.labels:
            return True
        return False if self.known is None or label in self.known else None

    def breaks(self, labels: frozenset[str]) -> bool | None:
        """Whether any of a policy's labels applies. A post with only other labels is neither case."""
        if self.unsafe or self.labels & labels:
            return True
        return False if not self.labels and (self.known is None or self.known & labels) else None


@dataclass(frozen=True, kw_only=True)
class Prediction:
    example: GroundTruth
    decision: Decision | None
    passed: bool | None = None  # Whether the filter, if it saw the post, chose to pass it to the actor.

    @property
    def verdict(self) -> str | None:
        return self.decision.verdict if self.decision else None

    @property
    def answered(self) -> bool:
        return self.decision is not None and self.decision.cause in (None, "unsure")

    @property
    def score(self) -> float:
        if self.decision and self.decision.score is not None:
            return self.decision.score
        return float(self.verdict == "violation")

    @property
    def label_scores(self) -> dict[str, float]:
        """Of the labels that are applied or suspected."""
        return {label.val: label.score for label in self.decision.labels} if self.decision else {}
