"""The policy as data: what is labelled, why, and what happens to a post that earns a label."""

import tomllib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec

from streams.errors import Misconfigured
from streams.events import digest

DEFAULT_POLICY = Path(__file__).with_name("default.toml")

# ModerationBench's four levels of detail.
Detail = Literal["labels", "rationale", "details", "full"]
# What happens to a post that breaks a label's rules: it is labelled, a person decides, or nothing.
Action = Literal["label", "review", "off"]
MAX_SEVERITY = 5
EXAMPLES_SHOWN = 10  # A generative judge reads this many of a label's examples, and as many counterexamples.

Text = Annotated[str, msgspec.Meta(pattern=r"\S")]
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

    @cached_property
    def version(self) -> str:
        """Changes with the content, but not with comments, layout or order."""
        return digest(self)[:12]

    @cached_property
    def rules(self) -> dict[str, Rule]:
        """Every rule, exception and rationale, by id."""
        return {rule.id: rule for rule in self._statements()}

    def action(self, label: str) -> Action:
        return self.actions.get(label, "label")

    def is_urgent(self, label: str) -> bool:
        """Whether a post that may have this label goes before all others that wait for a person."""
        return self.action(label) == "review" and self.labels[label].severity == MAX_SEVERITY

    def rules_of(self, label: str) -> list[Rule]:
        """A label's rules, the most general first. There is always at least one."""
        return [rule for rule in self.rules.values() if rule.label == label and rule.kind == "rule"]

    def same_labels(self, other: "Policy") -> set[str]:
        """The labels that mean the same in both policies. Severity, action and examples may differ."""
        return {
            name
            for name, own in self.labels.items()
            if name in other.labels
            and msgspec.structs.replace(other.labels[name], severity=own.severity) == own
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

    def _statements(self) -> Iterator[Rule]:
        yield from (Rule(id, text, "rationale", None) for id, text in self.rationale.items())
        for name, label in self.labels.items():
            rules = label.rules or {f"{name}.1": label.definition}
            yield from (Rule(id, text, "rule", name) for id, text in rules.items())
            yield from (Rule(id, text, "exception", name) for id, text in label.exceptions.items())


class _LabelTable(LabelPolicy, frozen=True):
    action: Action = "label"
    examples: tuple[Text, ...] = ()
    counterexamples: tuple[Text, ...] = ()


class _PolicyDocument(msgspec.Struct, forbid_unknown_fields=True):
    labels: dict[str, object]
    rationale: dict[str, Text] = {}


class PolicyFile(NamedTuple):
    path: Path
    text: str
    policy: Policy


def read_policy(path: Path | None = None) -> PolicyFile:
    """Read a policy file, or the built-in one. A mistake raises `Misconfigured`, with its place."""
    path = path or DEFAULT_POLICY
    try:
        text = path.read_text("utf-8-sig")
        return PolicyFile(path, text, parse_policy(text))
    except (OSError, ValueError) as error:
        raise Misconfigured(f"policy {path}: {error}") from error


def load_policy(path: Path | None = None) -> Policy:
    return read_policy(path).policy


def parse_policy(text: str) -> Policy:
    file = msgspec.convert(tomllib.loads(text), _PolicyDocument)
    labels, actions, examples = {}, {}, {}
    for name, table in file.labels.items():
        fields = msgspec.structs.asdict(_label_table(name, table))
        if (action := fields.pop("action")) != "label":
            actions[name] = action
        given = Examples(fields.pop("examples"), fields.pop("counterexamples"))
        if both := {*given.examples} & {*given.counterexamples}:
            raise ValueError(f"[labels.{name}]: {min(both)!r} is both an example and a counterexample")
        if action != "off":
            labels[name] = LabelPolicy(**fields)
            if given != Examples():
                examples[name] = given
    if not labels:
        raise ValueError("[labels]: there must be at least one label that is not off")
    policy = Policy(labels, file.rationale, actions, examples)
    _check_ids(policy)
    return policy


def _label_table(name: str, table: object) -> _LabelTable:
    try:
        msgspec.convert(name, LabelName)
    except msgspec.ValidationError:
        raise ValueError(
            f"[labels.{name}]: a label is lower-case words of a to z, joined by dashes"
        ) from None
    try:
        return msgspec.convert(table, _LabelTable, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"[labels.{name}]: {error}") from None


def _check_ids(policy: Policy) -> None:
    places: dict[str, str] = {}
    for rule in policy._statements():
        place = f"[labels.{rule.label}.{rule.kind}s]" if rule.label else "[rationale]"
        if rule.id in places:
            raise ValueError(f"{place}: the id {rule.id} is already used in {places[rule.id]}")
        places[rule.id] = place
