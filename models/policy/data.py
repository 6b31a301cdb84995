"""The policy as data: what is labelled, why, and what happens to a post that earns a label."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import PurePath
from typing import Annotated, Literal, NamedTuple

import msgspec

from streams.events import digest

# ModerationBench's four levels of detail.
Detail = Literal["labels", "rationale", "details", "full"]
# What happens to a post that breaks a label's rules: it is labelled, a person decides, or nothing.
Action = Literal["label", "review", "off"]
ProfileAction = Literal["label", "review"]  # For a profile that a machine would label.
MAX_SEVERITY = 5
EXAMPLES_SHOWN = 10  # A generative judge reads this many of a label's examples, and as many counterexamples.

Text = Annotated[str, msgspec.Meta(pattern=r"\S")]
Days = Annotated[float, msgspec.Meta(gt=0, le=3650)]
LabelName = Annotated[str, msgspec.Meta(pattern=r"^[a-z]+(-[a-z]+)*\Z", max_length=100)]


class LabelPolicy(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    definition: Text
    severity: Annotated[int, msgspec.Meta(ge=1, le=MAX_SEVERITY)] = 3
    rules: dict[str, Text] = {}
    exceptions: dict[str, Text] = {}
    looks_like: tuple[Text, ...] = ()  # Descriptions of matching pictures, for screening frames.


class Examples(msgspec.Struct, frozen=True):
    examples: tuple[str, ...] = ()  # Posts that earn the label.
    counterexamples: tuple[str, ...] = ()  # Posts that seem to, but do not.


class ExactRules(msgspec.Struct, frozen=True, omit_defaults=True):
    """What earns a label without any model. The files that the policy named have been read into it."""

    words: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    domains: tuple[str, ...] = ()
    pictures: dict[str, str] = {}  # The name of each PDQ hash, for evidence.


class Classifier(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A picture earns the label if an image classifier gives these `classes` at least the `threshold`."""

    model: Text  # A name on the Hugging Face Hub, or a folder.
    classes: Annotated[tuple[Text, ...], msgspec.Meta(min_length=1)]
    threshold: Annotated[float, msgspec.Meta(gt=0, le=1)]

    @property
    def model_name(self) -> str:
        """Decisions name the model, and must not tell where a folder is."""
        return PurePath(self.model).name if PurePath(self.model).is_absolute() else self.model

    @property
    def name(self) -> str:
        """The key of its scores in `Frame.classified`."""
        return f"{self.model_name} ({', '.join(self.classes)})"


class Strikes(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """So many labelled `posts` within `days` give their account the label for `label_days`."""

    posts: Annotated[int, msgspec.Meta(ge=1, le=1000)]
    days: Days
    label_days: Days


class Rule(NamedTuple):
    id: str
    text: str
    kind: Literal["rationale", "rule", "exception"]
    label: str | None


class Policy(msgspec.Struct, frozen=True, dict=True, omit_defaults=True):
    """Fields at their defaults are left out of `version`, so that adding a field changes no old version."""

    labels: dict[str, LabelPolicy]  # Without those that are off, so that no model looks for them.
    rationale: dict[str, str]
    actions: dict[str, Action] = {}  # Only those other than `label`.
    examples: dict[str, Examples] = {}  # Only for the labels that have any.
    thresholds: dict[str, float] = {}  # Only for the labels that state one.
    exact: dict[str, ExactRules] = {}  # Only for the labels that have any.
    exact_only: tuple[str, ...] = ()  # The labels that no model may look for.
    classifiers: dict[str, Classifier] = {}  # Only for the labels that have one.
    strikes: dict[str, Strikes] = {}  # Only for the labels that have any.
    trusted: tuple[str, ...] = ()  # The DIDs of authors whom no machine labels.
    profiles: ProfileAction = "review"

    @cached_property
    def version(self) -> str:
        """Changes with the content, but not with comments, layout or order."""
        return digest(self)[:12]

    @cached_property
    def rules(self) -> dict[str, Rule]:
        """Every rule, exception and rationale, by id."""
        return {rule.id: rule for rule in self.statements()}

    @cached_property
    def for_models(self) -> "Policy":
        """The part that models read. A change to lists or strikes leaves it, and its version, alone."""
        labels = {name: label for name, label in self.labels.items() if name not in self.exact_only}
        actions = {name: action for name, action in self.actions.items() if name not in self.exact_only}
        return Policy(
            labels, self.rationale, actions, self.examples, self.thresholds, classifiers=self.classifiers
        )

    @cached_property
    def _wording(self) -> str:
        labels = self.for_models.labels.items()
        return digest(self.rationale, {name: (it.definition, it.rules, it.exceptions) for name, it in labels})

    @cached_property
    def _trusted(self) -> frozenset[str]:
        return frozenset(self.trusted)

    def version_for(self, labels: Iterable[str]) -> str:
        """The version that a person's ruling with these labels depends on.

        That is the policy's wording, and the lists of any of these labels that lists alone define.
        """
        lists = [self.exact.get(label) for label in sorted(labels) if label in self.exact_only]
        return digest(self._wording, lists)[:12]

    def action(self, label: str) -> Action:
        return self.actions.get(label, "label")

    def trusts(self, did: str) -> bool:
        return did in self._trusted

    def is_urgent(self, label: str) -> bool:
        """Whether a post that may have this label goes before all others that wait for a person."""
        return self.action(label) == "review" and self.labels[label].severity == MAX_SEVERITY

    def rules_of(self, label: str) -> list[Rule]:
        """A label's rules, the most general first. There is always at least one."""
        return [rule for rule in self.rules.values() if rule.label == label and rule.kind == "rule"]

    def same_labels(self, other: "Policy") -> set[str]:
        """The labels that mean the same in both policies, whatever their severity, action and hints."""
        return {
            name
            for name, own in self.labels.items()
            if name in other.labels
            and msgspec.structs.replace(other.labels[name], severity=own.severity, looks_like=own.looks_like)
            == own
        }

    def render(self, detail: Detail = "full") -> str:
        """The policy as a judge reads it."""
        lines = []
        if detail in ("rationale", "full") and self.rationale:
            lines += ["Why we moderate:", *(f"- [{id}] {text}" for id, text in self.rationale.items()), ""]
        for name, label in self.labels.items():
            lines.append(f"Label {name}: {label.definition}")
            if detail in ("details", "full"):
                lines += [f"- [{rule.id}] {rule.text}" for rule in self.rules_of(name)]
                lines += [f"- [{id}] Allowed: {text}" for id, text in label.exceptions.items()]
            given = self.examples.get(name, Examples())
            for title, texts in (("Earns it", given.examples), ("Does not earn it", given.counterexamples)):
                lines += [f'- {title}: "{" ".join(text.split())}"' for text in texts[:EXAMPLES_SHOWN]]
        return "\n".join(lines)

    def statements(self) -> Iterator[Rule]:
        yield from (Rule(id, text, "rationale", None) for id, text in self.rationale.items())
        for name, label in self.labels.items():
            rules = label.rules or {f"{name}.1": label.definition}
            yield from (Rule(id, text, "rule", name) for id, text in rules.items())
            yield from (Rule(id, text, "exception", name) for id, text in label.exceptions.items())
